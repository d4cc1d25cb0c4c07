// One copy or set of a pitched volume.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "slots.glsl"

layout(constant_id = 0) const bool SET = false;
// A single row needs no division.
layout(constant_id = 1) const bool LINEAR = false;

layout(push_constant) uniform Args {
    // The pattern, repeated to 32 bytes.
    uvec4 pattern_low, pattern_high;
    uvec2 dst, dst_row_pitch, dst_slice_pitch;
    uvec2 src, src_row_pitch, src_slice_pitch;
    uint width, height, slots_per_row, slots, pattern_size;
};

uvec2 times(uvec2 pitch, uint count) {
    uint high, low;
    umulExtended(pitch.x, count, high, low);
    return uvec2(low, high + pitch.y * count);
}

void set_slot(uvec2 row, uint slot) {
    // Adding a multiple of the pattern's size keeps the first slot's position from going negative.
    uint position = slot * 16 + pattern_size * 16 - (row.x & 15);
    uint mask = pattern_size - 1;
    uint phase = (pattern_size & mask) == 0 ? position & mask : position % pattern_size;
    uvec4 value = window(pattern_low, pattern_high, phase);
    store(slot_address(row, slot), value, slot_bounds(row, width, slot));
}

void main() {
    uint stride = gl_NumWorkGroups.x * gl_WorkGroupSize.x;
    for (uint index = gl_GlobalInvocationID.x; index < slots; index += stride) {
        uvec2 to = dst, from = src;
        uint slot = index;
        if (!LINEAR) {
            uint row = index / slots_per_row;
            uint y = row % height, z = row / height;
            slot = index % slots_per_row;
            to = add(add(dst, times(dst_row_pitch, y)), times(dst_slice_pitch, z));
            from = add(add(src, times(src_row_pitch, y)), times(src_slice_pitch, z));
            if (slot >= slot_count(to, width)) continue;
        }
        if (SET) {
            set_slot(to, slot);
        } else {
            copy_slot(to, from, width, slot);
        }
    }
}
