// Known loads for gpu_trace.py. Each prints what it did as JSON, timed with CUDA events.
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <nvtx3/nvToolsExt.h>
#include <string>

__global__ void nothing() {}

template <int ROUNDS> __global__ void polynomial(float *x, size_t count) {
    size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
    if (i >= count) return;
    float value = x[i];
    for (int round = 0; round < ROUNDS; round++) value = value * 0.999f + 0.5f;
    x[i] = value;
}

static double now_s() {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// Copy in, compute, copy out: in one stream, or in turns in several.
static void pipeline(int stream_count, bool pinned, int pieces) {
    const size_t count = 16 << 20, bytes = count * sizeof(float);
    float *host[4], *device[4];
    cudaStream_t streams[4];
    nvtxRangePushA("set-up");
    for (int i = 0; i < stream_count; i++) {
        if (pinned) cudaMallocHost(&host[i], bytes);
        else host[i] = (float *)calloc(bytes, 1);
        cudaMalloc(&device[i], bytes);
        cudaStreamCreate(&streams[i]);
    }
    cudaEvent_t *events = new cudaEvent_t[2 * pieces];
    for (int i = 0; i < 2 * pieces; i++) cudaEventCreate(&events[i]);
    cudaFuncAttributes loaded;  // or the first launch's time would include loading the kernel
    cudaFuncGetAttributes(&loaded, polynomial<2048>);
    nvtxRangePop();
    nvtxRangePushA("pipeline");
    double began_s = now_s();
    for (int piece = 0; piece < pieces; piece++) {
        int i = piece % stream_count;
        cudaMemcpyAsync(device[i], host[i], bytes, cudaMemcpyHostToDevice, streams[i]);
        cudaEventRecord(events[2 * piece], streams[i]);
        polynomial<2048><<<count / 256, 256, 0, streams[i]>>>(device[i], count);
        cudaEventRecord(events[2 * piece + 1], streams[i]);
        cudaMemcpyAsync(host[i], device[i], bytes, cudaMemcpyDeviceToHost, streams[i]);
    }
    cudaDeviceSynchronize();
    double elapsed_s = now_s() - began_s, kernel_s = 0;
    nvtxRangePop();
    for (int piece = 0; piece < pieces; piece++) {
        float ms;
        cudaEventElapsedTime(&ms, events[2 * piece], events[2 * piece + 1]);
        kernel_s += ms / 1000;
    }
    printf("{\"launches\": %d, \"copies\": %d, \"bytes\": %zu, \"kernel_s\": %f, \"phase_s\": %f}\n",
           pieces, 2 * pieces, 2 * pieces * bytes, kernel_s, elapsed_s);
}

static void launches(int count, bool as_graph) {
    cudaStream_t stream;
    cudaStreamCreate(&stream);
    nothing<<<1, 1, 0, stream>>>();
    cudaGraph_t graph;
    cudaGraphExec_t ready;
    if (as_graph) {
        cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
        for (int i = 0; i < 100; i++) nothing<<<1, 1, 0, stream>>>();
        cudaStreamEndCapture(stream, &graph);
        cudaGraphInstantiateWithFlags(&ready, graph, 0);
    }
    cudaDeviceSynchronize();
    double began_s = now_s();
    for (int i = 0; i < count; i += as_graph ? 100 : 1) {
        if (as_graph) cudaGraphLaunch(ready, stream);
        else nothing<<<1, 1, 0, stream>>>();
    }
    cudaDeviceSynchronize();
    printf("{\"launches\": %d, \"copies\": 0, \"launch_s\": %g}\n", count + 1, (now_s() - began_s) / count);
}

static void small_copies(int count) {
    float value, *device;
    cudaMalloc(&device, sizeof value);
    for (int i = 0; i < count; i++) cudaMemcpy(&value, device, sizeof value, cudaMemcpyDeviceToHost);
    printf("{\"launches\": 0, \"copies\": %d, \"bytes\": %zu}\n", count, count * sizeof value);
}

// The GPU always has unfinished work, until the program is killed.
static void busy(int count) {
    float *device;
    cudaMalloc(&device, 1 << 26);
    for (int i = 0; i < count; i++) {
        polynomial<16384><<<1 << 16, 256>>>(device, 1 << 24);
        cudaDeviceSynchronize();
    }
    printf("{\"launches\": %d}\n", count);
    fflush(stdout);
    raise(SIGKILL);
}

int main(int argc, char **argv) {
    std::string load = argv[1];
    int count = atoi(argv[2]);
    if (load == "serial" || load == "pageable") pipeline(1, load == "serial", count);
    if (load == "streams") pipeline(4, true, count);
    if (load == "tiny" || load == "graph") launches(count, load == "graph");
    if (load == "small") small_copies(count);
    if (load == "killed") busy(count);
    return cudaGetLastError();
}
