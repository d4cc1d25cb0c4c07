// Needs VK_KHR_shader_clock.
#version 460
#extension GL_EXT_buffer_reference : require
#extension GL_ARB_shader_clock : require

layout(local_size_x = 1) in;
layout(buffer_reference, buffer_reference_align = 8) buffer Time { uvec2 ticks; };
layout(push_constant) uniform Args { Time time; };

void main() { time.ticks = clock2x32ARB(); }
