// One step of edge-preserving diffusion on a band of rows: a pixel moves towards each of its four
// neighbours, unless they differ by much more than `edge`.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "floats.glsl"

layout(local_size_x_id = 0, local_size_y_id = 1) in;

layout(push_constant) uniform Args {
  Floats source; // (above + rows + below) x columns
  Floats target; // rows x columns
  uint columns;
  uint rows;
  uint above; // 1 if the source has a row beyond the band on that side, else 0
  uint below;
  float edge;
};

float flow(float here, uint neighbour) {
  float difference = source.at[neighbour] - here;
  float steepness = difference / edge;
  float resistance = 1.0 + steepness * steepness;
  return difference / (resistance * resistance);
}

void main() {
  uint column = gl_GlobalInvocationID.x, row = gl_GlobalInvocationID.y;
  if (column >= columns || row >= rows) return;

  uint pixel = (above + row) * columns + column;
  float here = source.at[pixel];
  float sum = flow(here, column > 0 ? pixel - 1 : pixel) +
              flow(here, column + 1 < columns ? pixel + 1 : pixel) +
              flow(here, above + row > 0 ? pixel - columns : pixel) +
              flow(here, row + 1 < rows + below ? pixel + columns : pixel);
  target.at[row * columns + column] = here + 0.2 * sum;
}
