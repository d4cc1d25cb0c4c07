// dst = src * factor + addend | bits, word by word. With a factor of 0, src is not read.
#version 460
#extension GL_EXT_buffer_reference : require

layout(local_size_x = 64) in;
layout(buffer_reference, buffer_reference_align = 4) buffer Words { uint at[]; };
layout(push_constant) uniform Args { Words dst, src; uint count, factor, addend, bits; };

void main() {
  for (uint i = gl_GlobalInvocationID.x; i < count; i += gl_NumWorkGroups.x * 64) {
    uint word = addend;
    if (factor != 0) word += src.at[i] * factor;
    dst.at[i] = word | bits;
  }
}
