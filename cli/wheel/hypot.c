/* glibc 2.35 gave hypot a new symbol version, which alone would keep the wheel from systems with
 * 2.34, such as RHEL 9. cabs is the same computation under an old one. Built with -fno-builtin. */
#include <complex.h>
#include <math.h>

double hypot(double x, double y)
{
    union {
        double parts[2];
        double complex whole;
    } point = {{x, y}};
    return cabs(point.whole);
}
