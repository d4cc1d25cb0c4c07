#version 460
#extension GL_EXT_buffer_reference : require
// A sample for the tests: its needs depend on its constants, and it has a function after main.

layout(local_size_x = 64, local_size_x_id = 0, local_size_y = 2, local_size_y_id = 1) in;
layout(constant_id = 2) const int ROWS = 4;
layout(constant_id = 3) const bool DOUBLED = false;

layout(buffer_reference, std430) buffer Floats { float at[]; };
layout(push_constant, std430) uniform Arguments {
  Floats data;
  float weights[3];
  mat3 turn; // at 32, and ends at 76
};

layout(set = 0, binding = 0) buffer NeverUsed { float never_used; };
shared float also_never_used[100000];

shared float tile[gl_WorkGroupSize.x * (DOUBLED ? 2 : 1)][ROWS];
shared uint count;

float exchange(uint lane, float value) {
  tile[lane][0] = value;
  atomicAdd(count, 1);
  barrier();
  return tile[lane ^ 1][0];
}

void main() {
  uint i = gl_GlobalInvocationID.x;
  data.at[i] = exchange(gl_LocalInvocationID.x, data.at[i] * weights[1] + turn[1].x);
}
