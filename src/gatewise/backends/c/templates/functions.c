static inline uint32_t bits_of(float x)
{
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

static inline float from_bits(uint32_t bits)
{
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

static inline int is_finite(float x)
{
    return (bits_of(x) & 0x7f800000u) != 0x7f800000u;
}

/* test ? a : b, with no branch, so that a loop around it vectorises. */
static inline float choose(int test, float a, float b)
{
    const uint32_t mask = 0u - (uint32_t)test;
    return from_bits((bits_of(a) & mask) | (bits_of(b) & ~mask));
}

/* NaN if either is. */
static inline float maximum(float a, float b)
{
    return choose((a >= b) | (a != a), a, b);
}

/* x, but no larger in size than the limit. NaN stays NaN. */
static inline float bounded(float x, float limit)
{
    return choose(fabsf(x) > limit, copysignf(limit, x), x);
}

/* exp(x) = 2^n exp(r), where r is small. A stored exponent of 0 is zero, and one of 255 infinity. */
static inline float exponential(float x)
{
    x = bounded(x, 88.5f);
    const float shifted = x * 1.44269504f + 127.5f;
    const int32_t exponent = (int32_t)choose(shifted > 0.0f, shifted, 0.0f);
    const float n = (float)(exponent - 127);
    const float r = (x - n * 0.693359375f) + n * 2.12194440e-4f;
    const float tail =
        0.5f + r * (0.16666578f + r * (4.1666556e-2f + r * (8.363173e-3f + r * 1.3926176e-3f)));
    return from_bits((uint32_t)exponent << 23) * (1.0f + (r + r * r * tail));
}

static inline float sigmoid(float x)
{
    return 1.0f / (1.0f + exponential(-x));
}

/* A quotient of polynomials, which is within float's rounding. */
static inline float hyperbolic_tangent(float x)
{
    const float s = choose(x * x > 64.0f, 64.0f, x * x);
    const float above =
        1.0f + s * (0.134467974f + s * (3.57431662e-3f + s * (2.19391786e-5f + s * 1.52925388e-8f)));
    const float below =
        1.0f + s * (0.467801273f + s * (2.61748154e-2f + s * (3.41572391e-4f + s * 8.54772566e-7f)));
    return bounded(x * above / below, 1.0f);
}
