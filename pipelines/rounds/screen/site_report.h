/* What screening finds of one site. */
#ifndef FX_PIPELINES_ROUNDS_SCREEN_SITE_REPORT_H
#define FX_PIPELINES_ROUNDS_SCREEN_SITE_REPORT_H

#include <stdbool.h>
#include <stddef.h>

/* Without a base, only a copy can be told. */
typedef enum {
    FX_SITE_TOO_LARGE = 1 << 0,
    FX_SITE_OPPOSED = 1 << 1,
    FX_SITE_UNCHANGED = 1 << 2,
    FX_SITE_COPY = 1 << 3,
} fx_site_mark;

enum { FX_SITE_MARKS = 4 };

typedef struct {
    const char *name;
    double weight;
    double norm;        /* Of the update before clipping: against the base, or else the result. */
    double cosine;      /* With the other sites' consensus. NaN if either has no direction. */
    const char *tensor; /* Where it stands out most, or NULL. */
    unsigned marks;     /* Any of fx_site_mark. */
    double times_usual; /* With FX_SITE_TOO_LARGE: its size over that of the middle site. */
    size_t copy_of;     /* With FX_SITE_COPY: the first site that has the same weights. */
    bool clipped;
    const char *mark_names[FX_SITE_MARKS + 1]; /* Ends with NULL. */
    const char *warning;                       /* Why it is marked, or NULL. */
} fx_site_report;

#endif
