// Memory of the card that other processes can map: the driver's exportable allocations.
#pragma once

#include "devices/cuda/worker/process.h"

typedef struct td_gpu_image {
  td_gpu_task task;
  char *address;
  size_t bytes;  // Rounded up to the driver's granule.
  unsigned long long handle;
} td_gpu_image;

// Must come first.
void td_gpu_images_open(int ordinal);
// Makes a small image, and reads it back through its descriptor. The error says why users cannot share arrays.
TD_MUST_USE td_status td_gpu_check_images(void);

// It is filled with zeros in the order of `stream`, and can be written.
TD_MUST_USE td_status td_gpu_image_create(size_t bytes, cudaStream_t stream, td_gpu_image **image);
// The descriptor keeps the memory alive, even after this process has died.
TD_MUST_USE td_status td_gpu_image_export(const td_gpu_image *image, int *file);
// Read-only. Takes the descriptor.
TD_MUST_USE td_status td_gpu_image_import(int file, size_t bytes, td_gpu_image **image);
// All use of it must have been seen to end.
void td_gpu_image_close(td_gpu_image *image);
