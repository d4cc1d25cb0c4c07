#version 460
#extension GL_EXT_buffer_reference : require

// The bare-Vulkan rows' copy: aligned 16-byte accesses, with any number of workgroups, and then
// up to three words.

layout(local_size_x = 256) in;

layout(buffer_reference, std430, buffer_reference_align = 16) buffer Quads { uvec4 at[]; };
layout(buffer_reference, std430, buffer_reference_align = 4) buffer Words { uint at[]; };

layout(push_constant) uniform Arguments {
  Quads dst;
  Quads src;
  uint count;
  uint tail_words;
};

void main() {
  uint threads = gl_NumWorkGroups.x * gl_WorkGroupSize.x;
  for (uint index = gl_GlobalInvocationID.x; index < count; index += threads) {
    dst.at[index] = src.at[index];
  }
  if (gl_GlobalInvocationID.x < tail_words) {
    uint index = 4 * count + gl_GlobalInvocationID.x;
    Words(dst).at[index] = Words(src).at[index];
  }
}
