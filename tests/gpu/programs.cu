// Small GPU programs, healthy and deadlocked. usage: programs NAME SECONDS
// Each prints "running" once it is on the GPU, and ends by itself: every kernel watches the clock.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>

using u64 = unsigned long long;

__device__ u64 now() {
    u64 t;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(t));
    return t;
}

// Looks at the clock rarely, so that the counters show the body and not the looking.
#define REPEAT_FOR(ns) for (u64 end = now() + (ns); now() < end;) for (int i = 0; i < 2000; i++)

__global__ void wait_for_flag(volatile unsigned *flag, u64 ns) {
    REPEAT_FOR(ns) if (*flag) return;
}

__global__ void wait_with_backoff(volatile unsigned *flag, u64 ns) {
    REPEAT_FOR(ns) {
        if (*flag) return;
        __nanosleep(1000);
    }
}

__global__ void wait_for_lock(unsigned *lock, u64 ns) {
    if (threadIdx.x == 0) REPEAT_FOR(ns) if (atomicCAS(lock, 1, 2) == 1) return;
    __syncthreads();
}

__global__ void wait_on_shared_memory(u64 ns) {
    __shared__ volatile unsigned flag;
    flag = 0;
    REPEAT_FOR(ns) if (flag) return;
}

__global__ void iterate_floats(unsigned *out, u64 ns) {
    float x = threadIdx.x;
    REPEAT_FOR(ns) x = x * 0.999f + 1.0f;
    out[threadIdx.x] = x;
}

__global__ void hash(unsigned *out, u64 ns) {
    unsigned x = threadIdx.x;
    REPEAT_FOR(ns) x = (x ^ x >> 15) * 747796405u + i;
    out[threadIdx.x] = x;
}

__global__ void link(unsigned *next, unsigned mask) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    next[i] = (i * 747796405u + 2891336453u) & mask;
}

__global__ void walk(volatile unsigned *next, unsigned *out, u64 ns) {
    unsigned at = threadIdx.x;
    REPEAT_FOR(ns) at = next[at];
    out[threadIdx.x] = at;
}

__global__ void stream(float4 *data) { data[blockIdx.x * blockDim.x + threadIdx.x].x += 1; }

int main(int, char **argv) {
    const std::string name = argv[1];
    const u64 ms = 1000000, total = std::min(atoi(argv[2]), 45) * 1000 * ms;
    const unsigned words = 1u << 28;
    int sms;
    unsigned *small, *large;
    cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, 0);
    cudaMalloc(&small, 4096);
    cudaMemset(small, 0, 4096);
    cudaMalloc(&large, words * sizeof(unsigned));
    link<<<words / 256, 256>>>(large, name.rfind("walk-in-cache", 0) == 0 ? 0xffff : words - 1);
    if (cudaDeviceSynchronize()) return 1;
    puts("running");
    fflush(stdout);

    const auto start = std::chrono::steady_clock::now();
    const auto spent = [&] { return u64(std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count()); };
    for (u64 elapsed = 0; elapsed < total; elapsed = spent()) {
        const u64 left = total - elapsed;
        if (name == "spin-one-thread") wait_for_flag<<<1, 1>>>(small, left);
        else if (name == "spin-collective") wait_for_flag<<<16, 512>>>(small, left);
        else if (name == "spin-every-sm") wait_for_flag<<<sms * 2, 1024>>>(small, left);
        else if (name == "spin-with-backoff") wait_with_backoff<<<sms, 128>>>(small, left);
        else if (name == "spin-on-lock") wait_for_lock<<<sms, 256>>>(small, left);
        else if (name == "spin-on-shared-memory") wait_on_shared_memory<<<sms, 128>>>(left);
        else if (name == "stream-then-spin" && elapsed > 6000 * ms) wait_for_flag<<<16, 512>>>(small, left);
        else if (name == "stream-then-spin" || name == "stream") stream<<<words / 4 / 256, 256>>>((float4 *)large);
        else if (name == "floats-one-warp") iterate_floats<<<1, 32>>>(small, left);
        else if (name == "hash-every-sm") hash<<<sms * 2, 1024>>>(small, left);
        else if (name == "hash-one-block") hash<<<1, 256>>>(small, left);
        else if (name == "hash-one-warp") hash<<<1, 32>>>(small, left);
        else if (name == "walk-in-memory") walk<<<1, 32>>>(large, small, left);
        else if (name == "walk-in-memory-one-thread") walk<<<1, 1>>>(large, small, left);
        else if (name == "walk-in-cache") walk<<<4, 64>>>(large, small, 50 * ms);
        else if (name == "walk-in-cache-long-kernels") walk<<<4, 64>>>(large, small, 3000 * ms);
        else return 2;
        if (cudaDeviceSynchronize()) return 1;
    }
}
