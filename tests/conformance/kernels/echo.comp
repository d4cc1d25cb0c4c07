// Writes out the rest of 128 bytes of arguments and the group counts, and counts the groups.
#version 460
#extension GL_EXT_buffer_reference : require

layout(local_size_x = 32) in;
layout(buffer_reference, buffer_reference_align = 4) buffer Words { uint at[]; };
layout(push_constant) uniform Args { Words dst; uint rest[30]; };

void main() {
  if (gl_LocalInvocationID.x != 0) return;
  atomicAdd(dst.at[33], 1);
  if (gl_WorkGroupID != uvec3(0)) return;
  for (uint i = 0; i < 30; i++) dst.at[i] = rest[i];
  for (uint i = 0; i < 3; i++) dst.at[30 + i] = gl_NumWorkGroups[i];
}
