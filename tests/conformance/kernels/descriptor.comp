// Takes its memory by descriptor, which vkferry refuses.
#version 460

layout(local_size_x = 1) in;
layout(binding = 0) buffer Bound { uint word; };

void main() { word = 1; }
