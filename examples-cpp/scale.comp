#version 460
#extension GL_EXT_buffer_reference : require

layout(local_size_x = 64) in;
layout(buffer_reference, buffer_reference_align = 4) buffer Floats { float at[]; };
layout(push_constant) uniform Args {
  Floats source;
  Floats result;
  uint count;
  float factor;
};

void main() {
  uint i = gl_GlobalInvocationID.x;
  if (i < count) result.at[i] = factor * source.at[i];
}
