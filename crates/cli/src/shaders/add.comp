#version 460
#extension GL_EXT_buffer_reference : require

// Adds 1 to each of `count` words. add.ptx is CUDA's twin.

layout(local_size_x = 256) in;

layout(buffer_reference, std430, buffer_reference_align = 4) buffer Words { uint at[]; };

layout(push_constant) uniform Arguments {
  Words words;
  uint count;
};

void main() {
  uint index = gl_GlobalInvocationID.x;
  if (index < count) {
    words.at[index] += 1;
  }
}
