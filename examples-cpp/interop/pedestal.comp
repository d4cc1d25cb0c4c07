#version 460

// It binds descriptors, so it is not a vkferry kernel: vulkan.cpp builds its pipeline.
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer Counts { int counts[]; };
layout(binding = 1) buffer Signal { int signal[]; };

void main() { signal[gl_GlobalInvocationID.x] += counts[gl_GlobalInvocationID.x]; }
