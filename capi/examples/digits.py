"""Calls libdefrost through a foreign-function interface, as any language can. It needs only the standard library.

python capi/examples/digits.py target/release/libdefrost.so testdata/digits/onnx/model.onnx
"""

import sys
from ctypes import CDLL, POINTER, byref, c_char_p, c_float, c_int64, c_size_t, c_void_p, sizeof

FLOAT32 = 1
INT64 = 7

library = CDLL(sys.argv[1])
library.defrost_error_message.restype = c_char_p


def call(name: str, *arguments: object) -> None:
    function = getattr(library, f"defrost_{name}")
    function.restype = c_void_p
    if error := c_void_p(function(*arguments)):
        message = library.defrost_error_message(error).decode()
        library.defrost_error_free(error)
        raise RuntimeError(message)


# An upright stroke.
pixels = (c_float * 64)(*[0, 0, 0, 1, 1, 0, 0, 0] * 8)
shape = (c_int64 * 4)(1, 8, 8, 1)
model, session, image, output = (c_void_p() for _ in range(4))
digits, count, one = POINTER(c_int64)(), c_size_t(), c_size_t(1)

call("model_load", sys.argv[2].encode(), byref(model))
call("session_new", model, None, byref(session))
call("tensor_over", FLOAT32, shape, c_size_t(4), pixels, c_size_t(sizeof(pixels)), byref(image))
call(
    "session_run", session, byref(c_char_p(b"image")), byref(image), one, byref(c_char_p(b"digit")), byref(output), one
)
call("tensor_data", output, INT64, byref(digits), byref(count))
digit = digits[0]

library.defrost_tensor_free(output)
library.defrost_tensor_free(image)
library.defrost_session_free(session)
library.defrost_model_free(model)
print(digit)
sys.exit(digit != 1)
