// Each invocation adds 0.5 to a float in a buffer.
#version 460
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_shader_atomic_float : require

layout(local_size_x = 64) in;
layout(buffer_reference, buffer_reference_align = 4) buffer Sum { float value; };
layout(push_constant) uniform Args { Sum sum; };

void main() { atomicAdd(sum.value, 0.5); }
