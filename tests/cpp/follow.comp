#version 460
#extension GL_EXT_buffer_reference : require

// Adds 1 to each element of a jagged array, through the pointers that its rows hold.
layout(local_size_x = 1) in;
layout(buffer_reference, buffer_reference_align = 4) buffer Values { uint at[]; };
struct Row {  // vecmem::data::vector_view
  uint capacity;
  Values size;
  Values values;
};
layout(buffer_reference, buffer_reference_align = 8) readonly buffer Rows { Row at[]; };
layout(push_constant) uniform Args { Rows rows; };

void main() {
  Values values = rows.at[gl_WorkGroupID.x].values;
  for (uint i = 0; i < rows.at[gl_WorkGroupID.x].capacity; ++i) values.at[i] += 1;
}
