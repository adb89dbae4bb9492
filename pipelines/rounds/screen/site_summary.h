/* What screening finds of one site. The installed fx.h has this text in it. */
#ifndef FX_PIPELINES_ROUNDS_SCREEN_SITE_SUMMARY_H
#define FX_PIPELINES_ROUNDS_SCREEN_SITE_SUMMARY_H

#include <stdbool.h>
#include <stddef.h>

/* Later releases add fields at the end. */
typedef struct {
    const char *name;
    double weight;
    double norm;         /* Of its update before clipping: against the base, or else the result. */
    double cosine;       /* With the other sites' consensus. NaN if either has no direction. */
    const char *tensor;  /* Where it stands out most, or NULL. */
    const char *warning; /* A sentence on why the site is marked, or NULL if it is not. */
    bool too_large, opposed, unchanged, copy; /* Marks. There are more below. */
    size_t copy_of; /* For a copy: the index of the first site that has the same weights. */
    bool clipped;
    const char *const *marks; /* Their names, such as "too-large", ending with NULL. */
    double times_usual;    /* If it is large or too large: its size over that of the middle site. */
    bool not_finite;       /* `norm` is then NaN or infinite, and `tensor` is the one at fault. */
    bool large, contrary;  /* Nearly too large or opposed; but honest training can do that. */
    bool skipped, refused; /* It was left out of the round; it stopped the round. */
    bool unrelated; /* A difference among models, or the reverse. It has not been measured. */
} fx_site_summary;

#endif
