// Convolves each row with the ramp filter: 1/4 at distance 0, and -1/(pi k)^2 at each odd distance k.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "floats.glsl"

layout(local_size_x_id = 0, local_size_y_id = 1) in;

layout(push_constant) uniform Args {
  Floats sinogram; // angles x columns
  Floats filtered; // angles x (columns + 1)
  uint angles;
  uint columns;
};

const float PI = 3.14159265358979;

void main() {
  uint column = gl_GlobalInvocationID.x, angle = gl_GlobalInvocationID.y;
  if (column > columns || angle >= angles) return;

  uint row = angle * columns;
  float sum = column < columns ? 0.25 * sinogram.at[row + column] : 0.0;
  for (uint other = 1 - column % 2; other < columns; other += 2) {
    float pi_k = PI * (float(other) - float(column));
    sum -= sinogram.at[row + other] / (pi_k * pi_k);
  }
  filtered.at[angle * (columns + 1) + column] = sum;
}
