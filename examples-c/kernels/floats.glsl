#extension GL_EXT_buffer_reference : require

// Aligned as a single float is, because a range may start at any row of an array.
layout(buffer_reference, buffer_reference_align = 4) buffer Floats { float at[]; };
