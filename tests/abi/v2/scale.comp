#version 460
#extension GL_EXT_buffer_reference : require

layout(local_size_x = 64) in;
layout(buffer_reference, std430) buffer Words { uint at[]; };
layout(push_constant, std430) uniform Arguments {
  Words words;
  uint factor;
};

void main() { words.at[gl_GlobalInvocationID.x] *= factor; }
