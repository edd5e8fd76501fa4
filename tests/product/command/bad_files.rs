//! Files of tensors that are damaged, or that lie about their size.

use super::Folder;
use super::files::*;

#[test]
fn a_bad_array_is_refused_alone_and_in_an_archive() {
    let table = [
        (floats("1, 3", &[1., 2.]), "takes 12 bytes, but 8 follow"),
        (floats("1, 3", &[1., 2., 3., 4.]), "takes 12 bytes, but 16 follow"),
        (floats("300000000, 3", &[1.]), "but 4 follow"),
        (floats("1099511627776, 1099511627776, 3", &[]), "limit"),
        (floats("-1, 3", &[]), "header"),
        (floats("1, 3", &[0.; 3])[..20].to_vec(), "header is truncated"),
        (npy("|S0", "100000000,", &[]), "no size"),
        (npy("<U1", "1,", &[0xff; 4]), "Unicode"),
        (npy("|O", "1,", &[0; 8]), "hint: for strings"),
        (npy("<f16", "1,", &[0; 16]), "not supported"),
        (npy_with_header(&"(".repeat(9000), &[]), "plain numbers"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff{".to_vec(), "claims to take 4294967295 bytes"),
    ];
    let folder = Folder::new();
    for (contents, cause) in table {
        folder.write("x.npy", &contents).defrost("run sums.pb -i x=x.npy").refuses(&["x.npy: ", cause]);
        folder.write("x.npz", npz(&[("x", contents)]));
        folder.defrost("run sums.pb --inputs x.npz").refuses(&["x.npz: array `x`: ", cause]);
    }
}

#[test]
fn a_bad_archive_is_refused() {
    let good = npz(&[("x", floats("1, 3", &[1., 2., 3.]))]);
    let directory = good.windows(4).position(|bytes| bytes == b"PK\x01\x02").unwrap();
    let patched =
        |offset: usize, bytes: [u8; 4]| [&good[..directory + offset], &bytes, &good[directory + offset + 4..]].concat();
    let checksum = 16;
    let unpacked_size = 24;
    let table = [
        (good[..good.len() / 2].to_vec(), "truncated"),
        (patched(checksum, [0; 4]), "checksum"),
        (patched(unpacked_size, 4_000_000_000u32.to_le_bytes()), "would unpack to 4000000000 bytes"),
        (Vec::new(), "empty"),
    ];
    let folder = Folder::new();
    for (contents, cause) in table {
        folder.write("x.npz", contents).defrost("run sums.pb --inputs x.npz").refuses(&["x.npz: ", cause]);
    }
}

#[test]
fn other_files_are_refused_with_the_way_to_feed_them() {
    let folder = Folder::new();
    folder.write("x.dat", "1,2,3,4");
    folder.defrost("run sums.pb -i x=x.dat").refuses(&["x.dat", "hint: NAME=@FILE"]);
    folder.defrost("run sums.pb -i x=@x.dat").refuses(&["x.dat", "7 bytes are not a multiple of 12"]);
    folder.defrost("run sums.pb -i x=@missing.bin").refuses(&["missing.bin"]);
    folder.defrost("run sums.pb --inputs missing.npz").refuses(&["missing.npz"]);
}
