{{ banner }} It holds {{ stem }}.c against the model's own answers to synthetic input.
 *
 *     cc {{ stem }}.c {{ stem }}_test.c -lm && ./a.out
 *
 * On a device, define {{ NAME }}_NO_MAIN and call {{ name }}_self_test from your own code.
 */
#include "{{ stem }}.h"

#include <math.h>

#define STEPS {{ inputs | length }}
#define TOLERANCE {{ tolerance | number }}

static const float inputs[STEPS][{{ NAME }}_INPUTS] = {{ inputs | braced }};

static const float expected[STEPS][{{ NAME }}_OUTPUTS] = {{ expected | braced }};

/* Gives 0, or else the number of the first step that is wrong, counted from 1. */
int {{ name }}_self_test(void)
{
    {{ name }}_state state;
    float y[{{ NAME }}_OUTPUTS];
    {{ name }}_reset(&state);
    for (int step = 0; step < STEPS; step++) {
        {{ name }}_step(&state, inputs[step], y);
        for (int i = 0; i < {{ NAME }}_OUTPUTS; i++)
            if (!(fabsf(y[i] - expected[step][i]) <= TOLERANCE))
                return step + 1;
    }
    return 0;
}

#ifndef {{ NAME }}_NO_MAIN
#include <stdio.h>

int main(void)
{
    const int wrong = {{ name }}_self_test();
    if (wrong)
        printf("{{ name }}: FAILED at step %d\n", wrong);
    else
        puts("{{ name }}: passed");
    return wrong != 0;
}
#endif
