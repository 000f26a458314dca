#include "{{ stem }}.h"

#include <stdio.h>

int main(void)
{
    static {{ name }}_state state;
    static float x[{{ NAME }}_INPUTS], y[{{ NAME }}_OUTPUTS];
    FILE *inputs = fopen("inputs", "rb"), *outputs = fopen("outputs", "wb");
    if (!inputs || !outputs)
        return 1;
    {{ name }}_reset(&state);
    while (fread(x, sizeof x, 1, inputs) == 1) {
        {{ name }}_step(&state, x, y);
        fwrite(y, sizeof y, 1, outputs);
    }
    return fclose(inputs) || fclose(outputs);
}
