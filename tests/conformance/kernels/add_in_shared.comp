// Each invocation of one group adds 0.5 to a float in shared memory, which is then written out.
#version 460
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_shader_atomic_float : require

layout(local_size_x = 64) in;
layout(buffer_reference, buffer_reference_align = 4) buffer Sum { float value; };
layout(push_constant) uniform Args { Sum sum; };
shared float partial;

void main() {
  if (gl_LocalInvocationID.x == 0) partial = 0;
  barrier();
  atomicAdd(partial, 0.5);
  barrier();
  if (gl_LocalInvocationID.x == 0) sum.value = partial;
}
