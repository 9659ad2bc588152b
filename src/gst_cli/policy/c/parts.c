/* The fixed parts of a policy.c. Each begins at a line "//- name", and an export takes those that it needs. */

//- opening
#include <math.h>
#include <stdint.h>

#if defined(__GNUC__) && defined(__x86_64__) && !defined(GST_POLICY_PORTABLE)
#define GST_AVX2 __attribute__((target("avx2,fma,f16c,popcnt"), unused))
#include <immintrin.h>
#endif

/* Keeps -O3 from making a copy of a function for each layer. */
#if defined(__clang__)
#define GST_SHARED __attribute__((noinline))
#elif defined(__GNUC__)
#define GST_SHARED __attribute__((noinline, noclone))
#else
#define GST_SHARED
#endif

//- bf16
typedef uint16_t gst_weight;

static inline float gst_value(gst_weight bf16)
{
    union { uint32_t bits; float value; } word;
    word.bits = (uint32_t)bf16 << 16;
    return word.value;
}

//- fp16
typedef uint16_t gst_weight;

static inline float gst_value(gst_weight fp16)
{
    union { uint32_t bits; float value; } word;
    const uint32_t size = fp16 & 0x7fffu;
    if (size < 0x400u)
        word.value = (float)size * 0x1p-24f;
    else
        word.bits = (size << 13) + 0x38000000u;
    word.bits |= (uint32_t)(fp16 & 0x8000u) << 16;
    return word.value;
}

//- fp32
typedef float gst_weight;
#define gst_value(weight) (weight)

//- int8
typedef int8_t gst_weight;
#define gst_value(weight) (weight)

//- float_sums
typedef float gst_input;
typedef float gst_sum;
#define GST_INPUT(matrix, x) (x)

//- integer_sums
typedef int16_t gst_input;
typedef int32_t gst_sum;
#define GST_INPUT(matrix, x) gst_rounded((x) * (matrix)->input_scale, (matrix)->input_limit)

static inline gst_input gst_rounded(float x, float limit)
{
    x = x < limit ? x : limit;
    x = x > -limit ? x : -limit;
    return (gst_input)(x + (x < 0 ? -0.5f : 0.5f));
}

//- matrix
/* A matrix's inputs and outputs are each cut into `block` slices. A stored value joins one input of each of several
   slices to one output of as many. The values lie by column of outputs, then by chunk of 8 inputs, then by their place
   in the block. Where there is a mask, each of its bytes says which of 8 values are kept. */
typedef struct gst_matrix {
    void (*multiply)(const struct gst_matrix *, float *);
    const gst_weight *values;
    const uint8_t *mask;
    int32_t block, inputs, width, chunks, columns;
    float input_scale, input_limit; /* for int8 */
} gst_matrix;

/* As [chunk][slice][8], padded with zeros. */
static void gst_lay_out(const gst_matrix *restrict m, const float *restrict in, gst_input *restrict x)
{
    for (int32_t start = 0; start < m->width; start += 8)
        for (int32_t from = start; from < m->block * m->width; from += m->width, x += 8) {
            const int32_t in_slice = m->width - start, in_all = m->inputs - from;
            const int32_t count = in_slice < in_all ? in_slice : in_all;
            if (count >= 8)
                for (int k = 0; k < 8; ++k) x[k] = GST_INPUT(m, in[from + k]);
            else
                for (int k = 0; k < 8; ++k) x[k] = k < count ? GST_INPUT(m, in[from + k]) : 0;
        }
}

/* Writes block * columns outputs, which may take the inputs' place. */
GST_SHARED static void gst_linear(const gst_matrix *m, const float *in, float *out)
{
    gst_lay_out(m, in, gst_tile);
    m->multiply(m, out);
}

//- masked
#ifdef __GNUC__
#define gst_lowest(bits) __builtin_ctz(bits)
#else
static int gst_lowest(unsigned bits)
{
    int place = 0;
    while (!(bits >> place & 1u)) ++place;
    return place;
}
#endif

#define GST_EACH_KEPT(sums) \
    for (unsigned bits = *mask++; bits; bits &= bits - 1) { \
        const gst_input *at = x + gst_lowest(bits); \
        const gst_sum v = gst_value(*w++); \
        sums \
    }

//- whole
#define GST_ONE(k, sums) { const gst_input *at = x + k; const gst_sum v = gst_value(w[k]); sums }
#define GST_EACH(sums) for (int k = 0; k < 8; k += 2) { GST_ONE(k, sums) GST_ONE(k + 1, sums) } w += 8;

//- conv
typedef struct {
    int32_t channels, height, width, channel_step, row_step, column_step;
    int32_t kernel, stride, padding, out_channels, out_height, out_width;
    const float *pixel_mean, *pixel_scale;
} gst_window;

/* The image is `pixels` if they are given, else `in`. The outputs are [height][width][channel]. */
GST_SHARED
static void gst_conv(const gst_matrix *m, const gst_window *g, const gst_policy_input *pixels, const float *in,
                     float *patch, float *out)
{
    const int32_t slice = m->width / (g->kernel * g->kernel);
    for (int32_t place = 0; place < g->out_height * g->out_width; ++place, out += g->out_channels) {
        const int32_t top = place / g->out_width * g->stride - g->padding;
        const int32_t left = place % g->out_width * g->stride - g->padding;
        float *next = patch;
        for (int32_t first = 0; first < m->block * slice; first += slice)
            for (int32_t row = top; row < top + g->kernel; ++row)
                for (int32_t column = left; column < left + g->kernel; ++column) {
                    const int inside = row >= 0 && row < g->height && column >= 0 && column < g->width;
                    for (int32_t c = first; c < first + slice; ++c) {
                        const int32_t at = c * g->channel_step + row * g->row_step + column * g->column_step;
                        if (!inside || c >= g->channels)
                            *next++ = 0;
                        else
                            *next++ = pixels ? ((float)pixels[at] - g->pixel_mean[c]) * g->pixel_scale[c] : in[at];
                    }
                }
        gst_linear(m, patch, out);
    }
}

//- max_pool
static void gst_max_pool(const float *in, int32_t channels, int32_t height, int32_t width, int32_t kernel,
                         int32_t stride, int32_t padding, float *out)
{
    for (int32_t top = -padding; top + kernel <= height + padding; top += stride)
        for (int32_t left = -padding; left + kernel <= width + padding; left += stride)
            for (int32_t c = 0; c < channels; ++c) {
                float best = in[((top < 0 ? 0 : top) * width + (left < 0 ? 0 : left)) * channels + c];
                for (int32_t row = top < 0 ? 0 : top; row < top + kernel && row < height; ++row)
                    for (int32_t column = left < 0 ? 0 : left; column < left + kernel && column < width; ++column) {
                        const float x = in[(row * width + column) * channels + c];
                        best = x > best ? x : best;
                    }
                *out++ = best;
            }
}

//- relu
static inline float gst_relu(float x) { return x > 0 ? x : 0; }

//- clip
/* Not a number gives `low`. */
static inline float gst_clip(float x, float low, float high)
{
    x = x > low ? x : low;
    return x < high ? x : high;
}

//- tanh
/* To 1e-7, and smaller and faster than tanhf. */
static inline float gst_tanh(float x) { return 1 - 2 / (expf(2 * gst_clip(x, -10, 10)) + 1); }

//- avx2
/* On x86-64 the kernels have twins that take 8 values at a time. -DGST_POLICY_PORTABLE leaves them out. */
static int gst_has_avx2;
static uint8_t gst_shuffles[256 * 8 * GST_LANE] __attribute__((aligned(32))); /* where each mask byte's values go */

__attribute__((constructor, cold)) static void gst_prepare_avx2(void)
{
    const int size = (int)sizeof(gst_weight);
    for (int bits = 0; bits < 256; ++bits)
        for (int lane = 0, taken = 0; lane < 8; taken += bits >> lane++ & 1)
            for (int byte = 0; byte < GST_LANE; ++byte) {
                const int own = byte - (GST_LANE - size), is_kept = own >= 0 && (bits >> lane & 1);
                gst_shuffles[(bits * 8 + lane) * GST_LANE + byte] = (uint8_t)(is_kept ? taken * size + own : 0x80);
            }
    __builtin_cpu_init();
    gst_has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

#define GST_BYTES(type, at) ((const type *)(const void *)(at))
#define GST_ROW(bits) ((uint64_t)(bits) * (8 * GST_LANE)) /* a shift, so it has as many bits set */
#define GST_NEXT_KEPT(v) \
    const uint64_t v##_row = GST_ROW(*mask++); \
    gst_vector v = gst_expand(w, v##_row); \
    w += __builtin_popcountll(v##_row);
#define GST_NEXT(v) gst_vector v = gst_expand(w, GST_ROW(255)); w += 8;

//- avx2_bf16
GST_AVX2 static inline __m256 gst_expand(const gst_weight *w, uint64_t row)
{
    const __m256i values = _mm256_broadcastsi128_si256(_mm_loadu_si128(GST_BYTES(__m128i, w)));
    return _mm256_castsi256_ps(_mm256_shuffle_epi8(values, *GST_BYTES(__m256i, gst_shuffles + row)));
}

//- avx2_fp16
GST_AVX2 static inline __m256 gst_expand(const gst_weight *w, uint64_t row)
{
    const __m128i values = _mm_loadu_si128(GST_BYTES(__m128i, w));
    return _mm256_cvtph_ps(_mm_shuffle_epi8(values, *GST_BYTES(__m128i, gst_shuffles + row)));
}

//- avx2_fp32
GST_AVX2 static inline __m256 gst_expand(const gst_weight *w, uint64_t row)
{
    const __m256i shuffle = *GST_BYTES(__m256i, gst_shuffles + row);
    const __m256 values = _mm256_permutevar8x32_ps(_mm256_loadu_ps(w), _mm256_srli_epi32(shuffle, 2));
    return _mm256_blendv_ps(values, _mm256_setzero_ps(), _mm256_castsi256_ps(shuffle));
}

//- avx2_int8
GST_AVX2 static inline __m128i gst_expand(const gst_weight *w, uint64_t row)
{
    const __m128i values = _mm_loadl_epi64(GST_BYTES(__m128i, w));
    return _mm_srai_epi16(_mm_shuffle_epi8(values, *GST_BYTES(__m128i, gst_shuffles + row)), 8);
}

//- avx2_float_sums
typedef __m256 gst_vector;
#define GST_ZERO _mm256_setzero_ps()
#define GST_ADD_PRODUCT(sum, v, at) sum = _mm256_fmadd_ps(v, _mm256_loadu_ps(at), sum);
#define GST_BUTTERFLY(a, b) { const gst_vector sum = _mm256_add_ps(a, b); b = _mm256_sub_ps(a, b); a = sum; }

GST_AVX2 static inline __m128 gst_totals(gst_vector a, gst_vector b, gst_vector c, gst_vector d)
{
    const gst_vector ab = _mm256_add_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
    const gst_vector cd = _mm256_add_ps(_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
    const gst_vector halves = _mm256_add_ps(_mm256_shuffle_ps(ab, cd, 0x44), _mm256_shuffle_ps(ab, cd, 0xee));
    return _mm_add_ps(_mm256_castps256_ps128(halves), _mm256_extractf128_ps(halves, 1));
}

//- avx2_integer_sums
typedef __m128i gst_vector;
#define GST_ZERO _mm_setzero_si128()
#define GST_ADD_PRODUCT(sum, v, at) \
    sum = _mm_add_epi32(sum, _mm_madd_epi16(v, _mm_loadu_si128(GST_BYTES(__m128i, at))));

GST_AVX2 static inline __m128 gst_totals(gst_vector a, gst_vector b, gst_vector c, gst_vector d)
{
    return _mm_cvtepi32_ps(_mm_hadd_epi32(_mm_hadd_epi32(a, b), _mm_hadd_epi32(c, d)));
}
