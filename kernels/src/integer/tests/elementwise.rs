use super::*;

fn random_bytes(rng: &mut Rng, len: usize) -> Vec<u8> {
    (0..len).map(|_| rng.u8(..)).collect()
}

fn value(byte: u8, Quantization { scale, zero_point, signed }: Quantization) -> f64 {
    f64::from(number(byte, signed) - number(zero_point, signed)) * f64::from(scale)
}

#[test]
fn sums_and_products_give_the_nearest_byte() {
    let mut rng = Rng::with_seed(6);
    for team in teams().iter().cycle().take(400) {
        let [left, right, result] = [(); 3].map(|()| random_quantization(&mut rng));
        let op = ByteArithmetic { multiplies: rng.bool(), left, limits: random_limits(&mut rng), result };
        let combine =
            |byte, other: f64| if op.multiplies { value(byte, left) * other } else { value(byte, left) + other };
        let [rows, repeats, len] = [3, 4, 70].map(|limit| rng.usize(1..=limit));
        let bytes = random_bytes(&mut rng, rows * repeats * len);
        let mut out = vec![7; bytes.len()];

        let others = random_bytes(&mut rng, bytes.len());
        op.run(team, &bytes, RightOperand::Bytes(&others, right), &mut out);
        let values: Vec<f64> =
            bytes.iter().zip(&others).map(|(&byte, &other)| combine(byte, value(other, right))).collect();
        assert_nearest(&out, &values, op.limits, result, (team, op, right));

        let floats = random_values(&mut rng, rows * len);
        op.run(team, &bytes, RightOperand::Floats(&floats, len), &mut out);
        let other = |index: usize| f64::from(floats[index / (repeats * len) * len + index % len]);
        let values: Vec<f64> = bytes.iter().enumerate().map(|(index, &byte)| combine(byte, other(index))).collect();
        assert_nearest(&out, &values, op.limits, result, (team, op));
    }
}

#[test]
fn each_byte_gets_its_entry_of_the_table() {
    let mut rng = Rng::with_seed(7);
    for team in teams().iter().cycle().take(60) {
        let table: [u8; 256] = std::array::from_fn(|_| rng.u8(..));
        let bytes: Vec<u8> = (0..=255).chain((0..rng.usize(..200)).map(|_| rng.u8(..))).collect();
        let mut out = vec![7; bytes.len()];
        look_up(team, &table, &bytes, &mut out);
        assert!(bytes.iter().zip(out).all(|(&byte, entry)| entry == table[usize::from(byte)]), "{team:?}");
    }
}
