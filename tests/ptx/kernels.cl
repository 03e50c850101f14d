// The kernels behind kernels.ptx, which is what NVIDIA's driver 580 made of them for an H100.
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef struct { uchar tag; long big; short small; } Whole;
typedef struct { int count; float weights[4]; } Mixed;
constant float table[4] = {1.5f, 2.5f, 3.5f, 4.5f};

__attribute__((noinline)) ulong place(uint axis) {
    return get_global_id(axis) + 3 * get_global_size(axis) + 5 * get_group_id(axis) + 7 * get_num_groups(axis)
         + 11 * get_global_offset(axis) + 13 * get_local_id(axis) + 17 * get_local_size(axis) + 19 * get_work_dim();
}
kernel void scale(global const float *restrict in, global float *restrict out, float factor, int n) {
    int i = get_global_id(0);
    if (i < n) out[i] = factor * in[i];
}
kernel void contract(global float *a, global float *b, float factor, int shift, uint bits, Mixed m, Whole w) {
    int i = get_global_id(0) + shift + w.small;
    float kept = a[i] * factor;
    b[i] = a[i] - kept;
    a[i] = kept * as_float(bits) + m.weights[1] + kept;
}
kernel void geometry(global ulong *out, uint axis) { out[get_global_id(2)] = place(axis) + get_num_groups(2); }
kernel void reduce(global const double *in, global double *out, local double *spare, constant float *weights) {
    local double sums[64];
    size_t i = get_local_id(0);
    sums[i] = spare[i] = in[get_global_id(0)] * weights[i & 3] / table[i & 3];
    barrier(CLK_LOCAL_MEM_FENCE);
    if (i == 0) out[get_group_id(0)] = sin(sums[1]) + spare[2];
}
kernel void indexed(global float *out, Mixed m, char c, short s, float4 v, ulong l) {
    int i = get_global_id(0);
    out[i] = m.weights[i % m.count] * (c + s + l) * v.x * v.w;
}
kernel void picture(read_only image2d_t in, sampler_t how, write_only image2d_t copy, global float4 *out) {
    int2 at = (int2)(get_global_id(0), get_global_id(1));
    write_imagef(copy, at, out[at.x] = read_imagef(in, how, at));
}
kernel __attribute__((reqd_work_group_size(8, 4, 2))) void count(global int *total) { atomic_add(total, 1); }
kernel void nothing() {}
