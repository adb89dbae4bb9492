/* What rounds are judged by. The installed fx.h has this text in it. */
#ifndef FX_PIPELINES_ROUNDS_HISTORY_FIGURE_H
#define FX_PIPELINES_ROUNDS_HISTORY_FIGURE_H

/* A metric. In a history its name is one word without '=', and its value is finite. */
typedef struct {
    const char *name;
    double value;
} fx_figure;

enum { FX_FIGURE_NAME_SIZE = 201 }; /* Of the longest name in a history, with its NUL. */

typedef enum { FX_DIRECTION_UNKNOWN, FX_HIGHER_IS_BETTER, FX_LOWER_IS_BETTER } fx_direction;

/* What makes a round the best. */
typedef struct {
    const char *metric;
    fx_direction direction;
} fx_ranking;

#endif
