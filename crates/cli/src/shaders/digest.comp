#version 460
#extension GL_EXT_buffer_reference : require

// Mixes every `stride`th word of the source into one word of the result. digest.ptx is CUDA's twin.

layout(local_size_x = 256) in;

layout(buffer_reference, std430, buffer_reference_align = 4) buffer Words { uint at[]; };

layout(push_constant) uniform Arguments {
  Words source;
  Words result;
  uint count;
  uint stride;
};

void main() {
  uint index = gl_GlobalInvocationID.x;
  if (index < count) {
    result.at[index] = source.at[index * stride] * 2654435761u + index;
  }
}
