//! Convolutions by their definition, for every type and rank.

use defrost_kernels::Team;

use super::Job;
use crate::tensor::Number;

pub(super) fn convolve<T: Number>(team: &Team, job: &Job, out: &mut [T]) {
    let [group_inputs, outputs] = job.tap_shape();
    let inputs = group_inputs * job.groups;
    let group_outputs = outputs / job.groups;
    let x = job.x.values::<T>();
    let filter = job.filter.values::<T>();
    let windows = team.chunk_len(out.len() / outputs, 8 * filter.len());
    team.for_chunks(out, windows * outputs, |chunk, out| {
        out.fill(T::ZERO);
        for (window, sums) in (chunk * windows..).zip(out.chunks_mut(outputs)) {
            job.placement.for_each_tap(window, &mut |tap, pixel| {
                for (channel, &value) in x[pixel * inputs..][..inputs].iter().enumerate() {
                    let first = channel / group_inputs * group_outputs;
                    let weights = &filter[(tap * group_inputs + channel % group_inputs) * outputs + first..];
                    add_multiple(&mut sums[first..][..group_outputs], value, weights);
                }
            });
        }
    });
}

pub(super) fn spread<T: Number>(job: &Job, out: &mut [T]) {
    let [inputs, group_outputs] = job.tap_shape();
    let group_inputs = inputs / job.groups;
    let outputs = group_outputs * job.groups;
    let filter = job.filter.values::<T>();
    out.fill(T::ZERO);
    for (window, values) in job.x.values::<T>().chunks(inputs).enumerate() {
        job.placement.for_each_tap(window, &mut |tap, pixel| {
            for (channel, &value) in values.iter().enumerate() {
                let sums = &mut out[pixel * outputs + channel / group_inputs * group_outputs..][..group_outputs];
                add_multiple(sums, value, &filter[(tap * inputs + channel) * group_outputs..]);
            }
        });
    }
}

fn add_multiple<T: Number>(sums: &mut [T], factor: T, weights: &[T]) {
    sums.iter_mut().zip(weights).for_each(|(sum, &weight)| *sum = sum.plus(factor.times(weight)));
}
