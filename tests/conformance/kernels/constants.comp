// Writes out its specialisation constants.
#version 460
#extension GL_EXT_buffer_reference : require

layout(local_size_x_id = 3) in;
layout(constant_id = 0) const uint number = 7;
layout(constant_id = 1) const float real = 0.5;
layout(constant_id = 2) const bool flag = false;
layout(buffer_reference, buffer_reference_align = 4) buffer Words { uint at[]; };
layout(push_constant) uniform Args { Words dst; };

void main() {
  if (gl_LocalInvocationID.x == 0) {
    dst.at[0] = number;
    dst.at[1] = floatBitsToUint(real);
    dst.at[2] = uint(flag);
  }
  atomicAdd(dst.at[3], 1);
}
