#version 460
// A sample for the tests: it uses a descriptor, but only in a function that main calls.

layout(local_size_x = 8, local_size_y = 4, local_size_z = 2) in;
layout(set = 1, binding = 3) buffer Results { double results[]; };

void store() { results[gl_GlobalInvocationID.x] = 1; }

void main() { store(); }
