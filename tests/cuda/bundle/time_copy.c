// usage: time_copy BYTES
// Prints the milliseconds of the driver's fastest copy within the first GPU. It uses none of tensord, so it is a
// measure for tensord's kernels.
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>

enum { COPIES = 10 };

static void require(cudaError_t error) {
  if (error == cudaSuccess) return;
  fprintf(stderr, "time_copy: %s\n", cudaGetErrorString(error));
  exit(EXIT_FAILURE);
}

int main(int count, char **arguments) {
  size_t bytes = count == 2 ? strtoull(arguments[1], NULL, 10) : 0;
  if (!bytes) {
    fputs("usage: time_copy BYTES\n", stderr);
    return 2;
  }
  cudaMemPool_t pool = NULL;
  cudaStream_t stream = NULL;
  cudaEvent_t start = NULL, end = NULL;
  void *from = NULL, *to = NULL;
  require(cudaMemPoolCreate(&pool, &(struct cudaMemPoolProps){.allocType = cudaMemAllocationTypePinned,
                                                              .location = {.type = cudaMemLocationTypeDevice}}));
  require(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  require(cudaEventCreateWithFlags(&start, cudaEventDefault));
  require(cudaEventCreateWithFlags(&end, cudaEventDefault));
  require(cudaMallocFromPoolAsync(&from, bytes, pool, stream));
  require(cudaMallocFromPoolAsync(&to, bytes, pool, stream));
  require(cudaMemsetAsync(from, 1, bytes, stream));
  float least_ms = 0;
  for (int i = 0; i < COPIES; i++) {
    float ms = 0;
    require(cudaEventRecord(start, stream));
    require(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream));
    require(cudaEventRecord(end, stream));
    require(cudaEventSynchronize(end));
    require(cudaEventElapsedTime(&ms, start, end));
    if (!i || ms < least_ms) least_ms = ms;
  }
  printf("%f\n", least_ms);
  return EXIT_SUCCESS;
}
