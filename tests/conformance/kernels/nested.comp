// dst = bias + the first words of two sources + the one before `end`, or 0 for each that is NULL.
#version 460
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_buffer_reference_uvec2 : require

layout(local_size_x = 1) in;
layout(buffer_reference, buffer_reference_align = 4) buffer Words { uint at[]; };
layout(buffer_reference, buffer_reference_align = 4) readonly buffer Input { uint at[]; };
struct Sources {
  uint bias;
  Input starts[2];
};
layout(push_constant) uniform Args { Words dst; Sources sources; Input end; };

uint word_at(uvec2 address, uint bytes_before) {
  uint borrow, low = usubBorrow(address.x, bytes_before, borrow);
  // Lavapipe of Mesa 26 would load through NULL even in a branch that is not taken.
  bool is_null = address == uvec2(0);
  uint word = Input(is_null ? uvec2(dst) : uvec2(low, address.y - borrow)).at[0];
  return is_null ? 0 : word;
}

void main() {
  uint starts = word_at(uvec2(sources.starts[0]), 0) + word_at(uvec2(sources.starts[1]), 0);
  dst.at[0] = sources.bias + starts + word_at(uvec2(end), 4);
}
