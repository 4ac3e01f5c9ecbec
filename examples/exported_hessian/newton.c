/* Newton's method on the function that export.py writes. Its minimum is at (1, ..., 1). */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "rosenbrock.h"

enum { N = 6, MOST_STEPS = 50 };

/* Overwrites b with the solution of a x = b. Near a minimum a is definite, and needs no pivots. */
static void solve(double a[N][N], double b[N]) {
    for (int k = 0; k < N; k++)
        for (int i = 0; i < N; i++) {
            if (i == k) continue;
            double factor = a[i][k] / a[k][k];
            for (int j = k; j < N; j++) a[i][j] -= factor * a[k][j];
            b[i] -= factor * b[k];
        }
    for (int k = 0; k < N; k++) b[k] /= a[k][k];
}

int main(void) {
    double x[N] = {1.2, 1.1, 1.3, 1.2, 1.4, 1.5}, value, gradient[N], hessian[N][N];
    size_t bytes = rosenbrock_workspace_bytes(N);
    void *workspace = malloc(bytes);

    double change = INFINITY;
    for (int step = 0; step < MOST_STEPS && change > 1e-12; step++) {
        rosenbrock_status status =
            rosenbrock(x, 100.0, &value, gradient, &hessian[0][0], N, workspace, bytes);
        if (status != ROSENBROCK_SUCCESS) {
            fprintf(stderr, "rosenbrock: %s\n", rosenbrock_status_text(status));
            break;
        }
        printf("step %2d  value %.3e\n", step, value);
        solve(hessian, gradient);
        change = 0;
        for (int i = 0; i < N; i++) x[i] -= gradient[i], change += fabs(gradient[i]);
    }
    free(workspace);

    printf("x:");
    for (int i = 0; i < N; i++) printf(" %.12f", x[i]);
    printf("\n");
    return change <= 1e-12 ? EXIT_SUCCESS : EXIT_FAILURE;
}
