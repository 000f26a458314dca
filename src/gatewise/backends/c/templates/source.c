{{ banner }} {{ stem }}.h says how to use it.
 *
 * First come the weights. A matrix lies in tiles of up to 8 inputs, in the order that its product
 * reads them. The step is at the end.
 */
#include "{{ stem }}.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

{% for weight in weights %}
{{ weight.definition() }}

{% endfor %}
{% for function in functions %}
{{ function }}

{% endfor %}
void {{ name }}_reset({{ name }}_state *state)
{
    memset(state, 0, sizeof *state);
}

void {{ name }}_step({{ name }}_state *state, const float *x, float *y)
{
{% if not reads_input %}
    (void)x;
{% endif %}
{% if not reads_state %}
    (void)state;
{% endif %}
{% if work %}
    /* Values that are never needed at the same time share a place. */
    float work[{{ work }}];

{% endif %}
    {{ body | indent }}
}
