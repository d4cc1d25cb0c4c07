#version 460
#extension GL_EXT_buffer_reference : require
// Mixes one array into another, so that a launch that is lost, repeated or reordered shows.

layout(local_size_x = 64) in;
layout(buffer_reference, std430, buffer_reference_align = 4) buffer Words { uint at[]; };
layout(push_constant, std430) uniform Arguments {
  Words dst;
  Words src;
  uint count;
};

void main() {
  uint i = gl_GlobalInvocationID.x;
  if (i < count) dst.at[i] = dst.at[i] * 3 + src.at[i] + 1;
}
