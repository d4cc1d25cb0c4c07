// Moves bytes at any alignment with 16-byte accesses. A slot is an aligned 16 bytes of the
// destination, and one invocation writes one. Addresses are pairs of words, so that devices
// without 64-bit integers can run this.

#extension GL_EXT_buffer_reference : require
#extension GL_EXT_buffer_reference_uvec2 : require
#extension GL_EXT_shader_8bit_storage : require

layout(local_size_x = 256) in;

layout(buffer_reference, std430, buffer_reference_align = 16) buffer Vector { uvec4 value; };
layout(buffer_reference, std430, buffer_reference_align = 4) buffer Word { uint value; };
layout(buffer_reference, std430, buffer_reference_align = 1) buffer Byte { uint8_t value; };

uvec2 add(uvec2 a, uvec2 b) {
    uint carry;
    uint low = uaddCarry(a.x, b.x, carry);
    return uvec2(low, a.y + b.y + carry);
}

uvec2 add(uvec2 address, uint offset) { return add(address, uvec2(offset, 0)); }

uvec2 slot_address(uvec2 address, uint slot) {
    return add(uvec2(address.x & ~15u, address.y), slot * 16);
}

// How many slots the `size` bytes at `dst` touch.
uint slot_count(uvec2 dst, uint size) { return ((dst.x & 15) + size + 15) / 16; }

// The first byte of a slot that belongs to the range, and the one past the last.
uvec2 slot_bounds(uvec2 dst, uint size, uint slot) {
    uint lead = dst.x & 15;
    return uvec2(slot == 0 ? lead : 0, min(16, lead + size - slot * 16));
}

// The 16 bytes that start `shift` bytes into the 32 of `low` and `high`.
uvec4 window(uvec4 low, uvec4 high, uint shift) {
    if (shift == 0) return low;
    if ((shift & 8) != 0) {
        low = uvec4(low.zw, high.xy);
        high.xy = high.zw;
    }
    if ((shift & 4) != 0) {
        low = uvec4(low.yzw, high.x);
        high.x = high.y;
    }
    uint bits = (shift & 3) * 8;
    return bits == 0 ? low : (low >> bits) | (uvec4(low.yzw, high.x) << (32 - bits));
}

// Bytes outside `bounds` are not written at all: someone else may be writing them.
void store(uvec2 address, uvec4 value, uvec2 bounds) {
    if (bounds == uvec2(0, 16)) {
        Vector(address).value = value;
        return;
    }
    uint at = bounds.x;
    while (at < bounds.y) {
        uint word = at < 8 ? (at < 4 ? value.x : value.y) : (at < 12 ? value.z : value.w);
        uvec2 target = uvec2(address.x | at, address.y);
        if ((at & 3) == 0 && at + 4 <= bounds.y) {
            Word(target).value = word;
            at += 4;
        } else {
            Byte(target).value = uint8_t((word >> ((at & 3) * 8)) & 255);
            at += 1;
        }
    }
}

// Only vectors that hold a wanted byte are read, so no read leaves the source's pages.
void copy_slot(uvec2 dst, uvec2 src, uint size, uint slot) {
    uvec2 bounds = slot_bounds(dst, size, slot);
    uint lead = dst.x & 15;
    uvec2 origin = uvec2(src.x - lead, src.y - uint(src.x < lead));
    uint shift = origin.x & 15;
    uvec4 low = uvec4(0), high = uvec4(0);
    if (bounds.x + shift < 16) low = Vector(slot_address(origin, slot)).value;
    if (bounds.y + shift > 16) high = Vector(slot_address(origin, slot + 1)).value;
    store(slot_address(dst, slot), window(low, high, shift), bounds);
}
