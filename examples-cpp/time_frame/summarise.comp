#version 460
#extension GL_EXT_buffer_reference : require

// One workgroup a page. It follows the pointers that the host stored in the tasks.
layout(local_size_x = 64) in;
layout(buffer_reference, buffer_reference_align = 4) readonly buffer Samples { uint at[]; };
layout(buffer_reference, buffer_reference_align = 4) writeonly buffer Summary {
  uint hits, charge, peak;
};
struct PageTask {
  Samples samples;
  Summary summary;
  uint sample_count;
  uint threshold;
};
layout(buffer_reference, buffer_reference_align = 8) readonly buffer Tasks { PageTask at[]; };
layout(push_constant) uniform Args { Tasks tasks; };

shared uvec3 partial[gl_WorkGroupSize.x];

uvec3 merge(uvec3 a, uvec3 b) { return uvec3(a.xy + b.xy, max(a.z, b.z)); }

void main() {
  uint page = gl_WorkGroupID.x, lane = gl_LocalInvocationID.x;
  Samples samples = tasks.at[page].samples;
  uint count = tasks.at[page].sample_count, threshold = tasks.at[page].threshold;

  uvec3 found = uvec3(0);
  for (uint i = lane; i < count; i += gl_WorkGroupSize.x) {
    uint value = samples.at[i];
    if (value > threshold) found = merge(found, uvec3(1, value, value));
  }
  partial[lane] = found;
  barrier();

  if (lane != 0) return;
  for (uint other = 1; other < gl_WorkGroupSize.x; ++other) found = merge(found, partial[other]);
  Summary summary = tasks.at[page].summary;
  summary.hits = found.x;
  summary.charge = found.y;
  summary.peak = found.z;
}
