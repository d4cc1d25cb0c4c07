/* CUDA's qualifiers and vector types, for host code that shares headers with kernels.
 * SPDX-License-Identifier: MIT OR Apache-2.0 */

#ifndef VKFERRY_CUDA_VECTOR_TYPES_H
#define VKFERRY_CUDA_VECTOR_TYPES_H

/* __global__ is left out, so that a kernel in host code fails to compile. */
#ifndef __host__
#define __host__
#endif
#ifndef __device__
#define __device__
#endif
#ifndef __forceinline__
#define __forceinline__ inline __attribute__((always_inline))
#endif
#ifndef __align__
#define __align__(bytes) __attribute__((aligned(bytes)))
#endif

/* Vectors of two and four are aligned to their size, up to 16 bytes. */
#define VKF_VECTORS(name, T)                                           \
  typedef struct name##1 { T x; } name##1;                             \
  typedef struct __align__(2 * sizeof(T)) name##2 { T x, y; } name##2; \
  typedef struct name##3 { T x, y, z; } name##3;                       \
  typedef struct __align__(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; } name##4;
#define VKF_FOR_ELEMENTS(macro)                                                                         \
  macro(char, signed char) macro(uchar, unsigned char) macro(short, short) macro(ushort, unsigned short) \
  macro(int, int) macro(uint, unsigned int) macro(long, long) macro(ulong, unsigned long)               \
  macro(longlong, long long) macro(ulonglong, unsigned long long) macro(float, float) macro(double, double)
VKF_FOR_ELEMENTS(VKF_VECTORS)
#undef VKF_VECTORS

typedef struct dim3 {
  unsigned int x, y, z;
#ifdef __cplusplus
  constexpr dim3(unsigned int size_x = 1, unsigned int size_y = 1, unsigned int size_z = 1)
      : x(size_x), y(size_y), z(size_z) {}
  constexpr dim3(uint3 size) : x(size.x), y(size.y), z(size.z) {}
  constexpr operator uint3() const { return {x, y, z}; }
#endif
} dim3;

#endif
