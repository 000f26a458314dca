{{ banner }} The code is in {{ stem }}.c.
 *
 * Call {{ name }}_reset before a sequence, and then {{ name }}_step for each of its steps. A state
 * is plain data: keep one for each sequence, and copy it to save it.
 *
{% for remark in signature.remarks %}
 * {{ remark | wordwrap(94, wrapstring="\n * ") }}
 *
{% endfor %}
 * The weights take {{ costs.weights }} bytes of flash. A state takes {{ costs.state }} bytes of RAM.
 * A step takes {{ costs.stack }} bytes of stack for its arrays, and {{ costs.multiplies }} multiplies.
 */
#ifndef {{ NAME }}_H_INCLUDED
#define {{ NAME }}_H_INCLUDED

#define {{ NAME }}_INPUTS {{ input_count }}
#define {{ NAME }}_OUTPUTS {{ output_count }}
{% if signature.lists %}

/* Each list is an initialiser, in UTF-8: const char *const names[] = {{ NAME }}_INPUT_NAMES; */
{% endif %}
{% for ending, names in signature.lists.items() %}
#define {{ NAME }}_{{ ending }} { \
{% for each in names %}
    /* {{ loop.index0 }} */ {{ each | string }}, \
{% endfor %}
}
{% endfor %}

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
{% for field, width in states.items() %}
    float {{ field }}[{{ width }}];
{% endfor %}
} {{ name }}_state;

void {{ name }}_reset({{ name }}_state *state);

/* Reads {{ NAME }}_INPUTS numbers from x, and writes {{ NAME }}_OUTPUTS to y. They must not overlap. */
void {{ name }}_step({{ name }}_state *state, const float *x, float *y);

/* In {{ stem }}_test.c. Gives 0 if this build answers as the model does. */
int {{ name }}_self_test(void);

#ifdef __cplusplus
}
#endif

#endif
