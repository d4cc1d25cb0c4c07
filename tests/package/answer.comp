// Its result comes half from a compiler option and half from an included file.
#version 460
#extension GL_EXT_buffer_reference : require
#extension GL_GOOGLE_include_directive : require
#include "units.glsl"

layout(local_size_x = 1) in;
layout(buffer_reference) buffer Word { uint value; };
layout(push_constant) uniform Args { Word answer; };

void main() { answer.value = TENS + UNITS; }
