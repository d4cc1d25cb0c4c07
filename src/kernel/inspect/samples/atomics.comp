#version 460
// A float addition in shared memory, and a 64-bit one in a buffer.
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_shader_atomic_float : require
#extension GL_EXT_shader_atomic_int64 : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require

layout(local_size_x = 64) in;

layout(buffer_reference, std430) buffer Totals {
  uint64_t count;
  float sum;
};
layout(push_constant) uniform Args { Totals totals; };
shared float partial;

void count() { atomicAdd(totals.count, 1ul); }

void main() {
  atomicAdd(partial, 1.0);
  count();
  atomicExchange(totals.sum, partial);
}
