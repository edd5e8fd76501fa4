use super::{MAX_LANES, Simd, dispatch};
use crate::testing::teams;

#[test]
fn partial_loads_and_stores_touch_only_their_lanes() {
    #[inline(always)]
    fn check<V: Simd>() {
        let values: Vec<f32> = (1..=MAX_LANES).map(|value| value as f32).collect();
        for count in 0..=V::LANES {
            let mut out = [-1.0; MAX_LANES];
            V::load(&values).store_partial(&mut out[..count]);
            assert_eq!((&out[..count], &out[count..]), (&values[..count], &[-1.0; MAX_LANES][count..]));
            let loaded = V::load_partial(&values[..count]);
            assert_eq!((loaded.sum(), loaded.largest()), ((count * (count + 1) / 2) as f32, count as f32));
        }
    }
    for team in teams() {
        dispatch!(&team, check());
    }
}

#[test]
fn transpose_swaps_rows_and_lanes() {
    #[inline(always)]
    fn check<V: Simd>() {
        let mut rows = [V::zero(); MAX_LANES];
        let mut values: Vec<f32> = (0..V::LANES * V::LANES).map(|value| value as f32).collect();
        for (row, values) in rows.iter_mut().zip(values.chunks(V::LANES)) {
            *row = V::load(values);
        }
        V::transpose(&mut rows);
        for (row, values) in rows.iter().zip(values.chunks_mut(V::LANES)) {
            row.store(values);
        }
        for (index, &value) in values.iter().enumerate() {
            assert_eq!(value as usize, index % V::LANES * V::LANES + index / V::LANES);
        }
    }
    for team in teams() {
        dispatch!(&team, check());
    }
}

#[test]
fn every_float16_is_widened_exactly() {
    #[inline(always)]
    fn check<V: Simd>() {
        for bits in 0..=u16::MAX {
            let fraction = f32::from(bits & 0x3ff) / 1024.0;
            let magnitude = match bits >> 10 & 31 {
                0 => fraction / 16384.0,
                31 if fraction == 0.0 => f32::INFINITY,
                31 => f32::NAN,
                exponent => (1.0 + fraction) * (1u32 << exponent) as f32 / 32768.0,
            };
            let expected = if bits >> 15 == 1 { -magnitude } else { magnitude };
            let mut out = [0.0; MAX_LANES];
            // SAFETY: the array has the most lanes of any level.
            unsafe { V::read_f16([bits; MAX_LANES].as_ptr()) }.store(&mut out);
            let got = out[V::LANES - 1];
            assert!(got.to_bits() == expected.to_bits() || (got.is_nan() && expected.is_nan()), "{bits:#x}");
        }
    }
    for team in teams() {
        dispatch!(&team, check());
    }
}
