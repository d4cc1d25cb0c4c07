// Many small copies in one dispatch: a workgroup for each entry of a table.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "slots.glsl"

struct Entry {
    uvec2 dst;
    uvec2 src;
    uint size;
    uint padding;
};

layout(buffer_reference, std430, buffer_reference_align = 8) readonly buffer Table { Entry entries[]; };
layout(push_constant) uniform Args { uvec2 table; };

shared Entry entry;

void main() {
    // The table is in host memory, so it is read once for the group.
    if (gl_LocalInvocationIndex == 0) entry = Table(table).entries[gl_WorkGroupID.x];
    barrier();
    uint slots = slot_count(entry.dst, entry.size);
    for (uint slot = gl_LocalInvocationIndex; slot < slots; slot += gl_WorkGroupSize.x) {
        copy_slot(entry.dst, entry.src, entry.size, slot);
    }
}
