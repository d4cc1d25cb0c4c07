// Each word becomes a weighted sum of itself and the words above and below. src starts a row early.
#version 460
#extension GL_EXT_buffer_reference : require

layout(local_size_x = 64) in;
layout(buffer_reference, buffer_reference_align = 4) buffer Words { uint at[]; };
layout(push_constant) uniform Args { Words dst, src; uint count, row; };

void main() {
  uint i = gl_GlobalInvocationID.x;
  if (i < count) dst.at[i] = src.at[i] + 3 * src.at[i + row] + 5 * src.at[i + 2 * row];
}
