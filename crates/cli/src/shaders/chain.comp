#version 460
#extension GL_EXT_buffer_reference : require

// One workgroup whose time is set by `count`: each thread scrambles its word 8 × count times, and
// each step needs the one before. chain.ptx is CUDA's twin.

layout(local_size_x = 32) in;

layout(buffer_reference, std430, buffer_reference_align = 4) buffer Words { uint at[]; };

layout(push_constant) uniform Arguments {
  Words words;
  uint count;
};

// It is not linear, so a compiler cannot merge two steps.
uint scramble(uint word) { return (word ^ (word >> 15)) * 2654435761u + 1; }

void main() {
  uint word = words.at[gl_LocalInvocationID.x];
  for (uint left = count; left != 0; left--) {
    // Written out, so that the time does not depend on how far a compiler unrolls the loop.
    word = scramble(scramble(scramble(scramble(word))));
    word = scramble(scramble(scramble(scramble(word))));
  }
  words.at[gl_LocalInvocationID.x] = word;
}
