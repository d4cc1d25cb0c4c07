#version 460
// Touches no memory, so that any arguments are safe.

layout(local_size_x = 1) in;

void main() {}
