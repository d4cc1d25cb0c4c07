#version 460
#extension GL_EXT_buffer_reference : require

layout(local_size_x = 1) in;
layout(constant_id = 0) const int offset = 0;
layout(constant_id = 1) const float factor = 1.0;
layout(constant_id = 2) const bool invert = false;
layout(buffer_reference, buffer_reference_align = 4) buffer Values { uint at[]; };
layout(push_constant) uniform Args {
  uint addend;
  Values source;
  Values result;
};

void main() {
  uvec3 group = gl_WorkGroupID, groups = gl_NumWorkGroups;
  uint i = (group.z * groups.y + group.y) * groups.x + group.x;
  uint sum = uint(float(source.at[i]) * factor) + addend + uint(offset);
  result.at[i] = invert ? ~sum : sum;
}
