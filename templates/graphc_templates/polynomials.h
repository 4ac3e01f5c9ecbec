/* Minimax polynomials, written by tools/fit_polynomials.py.
 *
 * Each stated error is relative to the whole function, before the coefficients are rounded. Terms
 * are taken in pairs, which halves the chain of dependent operations for one more product. */

/* exp(t) - 1 = t + t^2 P(t) on [-0.347, 0.347], within 1.3e-08. */
INLINE f32v exp_polynomial_f32v(f32v x) {
    f32v square = x * x, sum = splat_f32v(0.00138825033f);
    sum = muladd_f32v(sum, square, muladd_f32v(x, 0.00836659545f, 0.0416672023f));
    sum = muladd_f32v(sum, square, muladd_f32v(x, 0.166665431f, 0.499999981f));
    return sum;
}

/* exp(t) - 1 = t + t^2 P(t) on [-0.347, 0.347], within 1.8e-17. */
INLINE f64v exp_polynomial_f64v(f64v x) {
    f64v square = x * x, sum = muladd_f64v(x, 2.5053810265320103e-08, 2.762619233713688e-07);
    sum = muladd_f64v(sum, square, muladd_f64v(x, 2.7557407850420744e-06, 2.4801504905289682e-05));
    sum = muladd_f64v(sum, square, muladd_f64v(x, 0.00019841269718267492, 0.0013888888931852153));
    sum = muladd_f64v(sum, square, muladd_f64v(x, 0.008333333333390027, 0.04166666666657595));
    sum = muladd_f64v(sum, square, muladd_f64v(x, 0.16666666666666588, 0.5000000000000006));
    return sum;
}

/* t coth(t / 2) = 2 + t^2 P(t^2) on [0, 0.347], within 2.2e-09. */
INLINE f32v coth_polynomial_f32v(f32v x) {
    return muladd_f32v(x, -0.00276673694f, 0.166666256f);
}

/* t coth(t / 2) = 2 + t^2 P(t^2) on [0, 0.347], within 8.6e-19. */
INLINE f64v coth_polynomial_f64v(f64v x) {
    f64v square = x * x, sum = splat_f64v(4.1380678691310825e-08);
    sum = muladd_f64v(sum, square, muladd_f64v(x, -1.6533900422358023e-06, 6.613756319863505e-05));
    sum = muladd_f64v(sum, square, muladd_f64v(x, -0.0027777777777010116, 0.16666666666666602));
    return sum;
}

/* 2 atanh(t / 2) = t + t^3 P(t^2) on [0, 0.667], within 4.5e-09. */
INLINE f32v softplus_polynomial_f32v(f32v x) {
    f32v square = x * x, sum = muladd_f32v(x, 0.000547241145f, 0.00218754233f);
    sum = muladd_f32v(sum, square, muladd_f32v(x, 0.0125067491f, 0.083333019f));
    return sum;
}

/* 2 atanh(t / 2) = t + t^3 P(t^2) on [0, 0.667], within 4.9e-17. */
INLINE f64v softplus_polynomial_f64v(f64v x) {
    f64v square = x * x, sum = splat_f64v(3.385428455413511e-07);
    sum = muladd_f64v(sum, square, muladd_f64v(x, 7.551805982198795e-07, 4.146481896563166e-06));
    sum = muladd_f64v(sum, square, muladd_f64v(x, 1.8755132120932673e-05, 8.878329861144242e-05));
    sum = muladd_f64v(sum, square, muladd_f64v(x, 0.0004340272014406314, 0.0022321428954415077));
    sum = muladd_f64v(sum, square, muladd_f64v(x, 0.012499999998755038, 0.08333333333334725));
    return sum;
}

/* 2 atanh(t / 2) = t + t^3 P(t^2) on [0, 0.344], within 8.2e-10. */
INLINE f32v log_polynomial_f32v(f32v x) {
    return muladd_f32v(x, muladd_f32v(x, 0.00233418996f, 0.0124929203f), 0.0833334722f);
}

/* 2 atanh(t / 2) = t + t^3 P(t^2) on [0, 0.344], within 1.3e-18. */
INLINE f64v log_polynomial_f64v(f64v x) {
    f64v square = x * x, sum = splat_f64v(4.5175883833267045e-06);
    sum = muladd_f64v(sum, square, muladd_f64v(x, 1.869307143724383e-05, 8.878705785317992e-05));
    sum = muladd_f64v(sum, square, muladd_f64v(x, 0.00043402730711999016, 0.0022321428708124104));
    sum = muladd_f64v(sum, square, muladd_f64v(x, 0.012499999999811997, 0.0833333333333342));
    return sum;
}

/* 2 atanh(t / 2) = t + t^3 / 12 + t^5 P(t^2) on [0, 0.344], within 8.6e-12. */
INLINE f32v precise_log_polynomial_f32v(f32v x) {
    return muladd_f32v(x, muladd_f32v(x, 0.000457504778f, 0.00223022725f), 0.0125000482f);
}

/* 2 atanh(t / 2) = t + t^3 / 12 + t^5 P(t^2) on [0, 0.344], within 1.2e-20. */
INLINE f64v precise_log_polynomial_f64v(f64v x) {
    f64v square = x * x, sum = splat_f64v(1.0073427603095022e-06);
    sum = muladd_f64v(sum, square, muladd_f64v(x, 4.045433097691064e-06, 1.8782700328970448e-05));
    sum = muladd_f64v(sum, square, muladd_f64v(x, 8.877824084538596e-05, 0.00043402778372918574));
    sum = muladd_f64v(sum, square, muladd_f64v(x, 0.002232142857036116, 0.012500000000000728));
    return sum;
}

/* sin(t) = t + t^3 P(t^2) on [0, 0.8], within 4.4e-09. */
INLINE f32v sin_polynomial_f32v(f32v x) {
    return muladd_f32v(x, muladd_f32v(x, -0.000195030705f, 0.0083320709f), -0.166666532f);
}

/* sin(t) = t + t^3 P(t^2) on [0, 0.8], within 4.7e-18. */
INLINE f64v sin_polynomial_f64v(f64v x) {
    f64v square = x * x, sum = muladd_f64v(x, 1.5890127532193046e-10, -2.5050643640432707e-08);
    sum = muladd_f64v(sum, square, muladd_f64v(x, 2.755731296528254e-06, -0.00019841269827729102));
    sum = muladd_f64v(sum, square, muladd_f64v(x, 0.00833333333331984, -0.1666666666666662));
    return sum;
}

/* cos(t) = 1 - t^2 / 2 + t^4 P(t^2) on [0, 0.8], within 1.4e-10. */
INLINE f32v cos_polynomial_f32v(f32v x) {
    return muladd_f32v(x, muladd_f32v(x, 2.44191978e-05f, -0.00138871942f), 0.0416666432f);
}

/* cos(t) = 1 - t^2 / 2 + t^4 P(t^2) on [0, 0.8], within 7.5e-20. */
INLINE f64v cos_polynomial_f64v(f64v x) {
    f64v square = x * x, sum = muladd_f64v(x, -1.1354295899452167e-11, 2.087561930064013e-09);
    sum = muladd_f64v(sum, square, muladd_f64v(x, -2.755731358282494e-07, 2.4801587286801796e-05));
    sum = muladd_f64v(sum, square, muladd_f64v(x, -0.0013888888888869803, 0.041666666666666574));
    return sum;
}

/* arcsin(t) = t + t^3 P(t^2) on [0, 0.5], within 4.8e-09. */
INLINE f32v arcsin_polynomial_f32v(f32v x) {
    f32v square = x * x, sum = splat_f32v(0.0421662513f);
    sum = muladd_f32v(sum, square, muladd_f32v(x, 0.0241795474f, 0.045470369f));
    sum = muladd_f32v(sum, square, muladd_f32v(x, 0.0749529771f, 0.166667525f));
    return sum;
}

/* arcsin(t) = t + t^3 P(t^2) on [0, 0.5], within 1.5e-17. */
INLINE f64v arcsin_polynomial_f64v(f64v x) {
    f64v square = x * x, sum = muladd_f64v(x, 0.031911526403951535, -0.016223130909780274);
    sum = muladd_f64v(sum, square, muladd_f64v(x, 0.019527525250920646, 0.006528255199822542));
    sum = muladd_f64v(sum, square, muladd_f64v(x, 0.01216914462717981, 0.013885246033456831));
    sum = muladd_f64v(sum, square, muladd_f64v(x, 0.017359703655602087, 0.022371758126452628));
    sum = muladd_f64v(sum, square, muladd_f64v(x, 0.030381959133690732, 0.04464285682841033));
    sum = muladd_f64v(sum, square, muladd_f64v(x, 0.07500000000336912, 0.16666666666665408));
    return sum;
}

/* arctan(t) = t + t^3 P(t^2) on [0, 1], within 1.7e-08. */
INLINE f32v arctan_polynomial_f32v(f32v x) {
    f32v square = x * x, sum = muladd_f32v(x, 0.00292075544f, -0.0163681736f);
    sum = muladd_f32v(sum, square, muladd_f32v(x, 0.0432122457f, -0.0755224537f));
    sum = muladd_f32v(sum, square, muladd_f32v(x, 0.106660183f, -0.142110585f));
    sum = muladd_f32v(sum, square, muladd_f32v(x, 0.199937732f, -0.333331527f));
    return sum;
}

/* arctan(t) = t + t^3 P(t^2) on [0, 1], within 4.7e-18. */
INLINE f64v arctan_polynomial_f64v(f64v x) {
    f64v square = x * x, sum = muladd_f64v(x, 1.3231945485681632e-05, -0.00015223303863811738);
    sum = muladd_f64v(sum, square, muladd_f64v(x, 0.0008316719700607422, -0.002885958898463369));
    sum = muladd_f64v(sum, square, muladd_f64v(x, 0.007198621726714168, -0.013903692500651781));
    sum = muladd_f64v(sum, square, muladd_f64v(x, 0.02198833064330644, -0.0299068140036837));
    sum = muladd_f64v(sum, square, muladd_f64v(x, 0.03664385480207433, -0.0421927829035599));
    sum = muladd_f64v(sum, square, muladd_f64v(x, 0.04722361595343791, -0.052535305811663734));
    sum = muladd_f64v(sum, square, muladd_f64v(x, 0.05880530610785256, -0.06666404542981505));
    sum = muladd_f64v(sum, square, muladd_f64v(x, 0.07692279900510234, -0.0909090700838245));
    sum = muladd_f64v(sum, square, muladd_f64v(x, 0.11111111007338856, -0.14285714282586012));
    sum = muladd_f64v(sum, square, muladd_f64v(x, 0.19999999999951654, -0.3333333333333307));
    return sum;
}

/* erf(t) = t + t P(t^2) on [0, 1], within 1.2e-09. */
INLINE f32v erf_polynomial_f32v(f32v x) {
    f32v square = x * x, sum = splat_f32v(7.85389753e-05f);
    sum = muladd_f32v(sum, square, muladd_f32v(x, -0.000801020424f, 0.00518832884f));
    sum = muladd_f32v(sum, square, muladd_f32v(x, -0.0268538125f, 0.112835852f));
    sum = muladd_f32v(sum, square, muladd_f32v(x, -0.376126258f, 0.128379166f));
    return sum;
}

/* erf(t) = t + t P(t^2) on [0, 1], within 7.3e-18. */
INLINE f64v erf_polynomial_f64v(f64v x) {
    f64v square = x * x, sum = muladd_f64v(x, -7.779505913054373e-10, 1.3711001314934334e-08);
    sum = muladd_f64v(sum, square, muladd_f64v(x, -1.620631880836713e-07, 1.6447132260275407e-06));
    sum = muladd_f64v(sum, square, muladd_f64v(x, -1.4924712360375333e-05, 0.00012055293580077087));
    sum = muladd_f64v(sum, square, muladd_f64v(x, -0.0008548325929425665, 0.005223977606120912));
    sum = muladd_f64v(sum, square, muladd_f64v(x, -0.026866170643111784, 0.11283791670944186));
    sum = muladd_f64v(sum, square, muladd_f64v(x, -0.3761263890318352, 0.12837916709551256));
    return sum;
}

/* With x = 8 / (1 - t) - 4, (x + 3 / 4) exp(x^2) erfc(x) = P(t) on [-1, 1], within 4.0e-08. */
INLINE f32v erfc_polynomial_f32v(f32v x) {
    f32v square = x * x, sum = muladd_f32v(x, -0.000103289872f, -0.000202364272f);
    sum = muladd_f32v(sum, square, muladd_f32v(x, 0.00233514076f, -0.00727816665f));
    sum = muladd_f32v(sum, square, muladd_f32v(x, 0.0153665959f, -0.0252425397f));
    sum = muladd_f32v(sum, square, muladd_f32v(x, 0.031089643f, -0.023301195f));
    sum = muladd_f32v(sum, square, muladd_f32v(x, -0.00701570448f, 0.0623716333f));
    sum = muladd_f32v(sum, square, muladd_f32v(x, -0.13457759f, 0.650747398f));
    return sum;
}

/* With x = 8 / (1 - t) - 4, (x + 3 / 4) exp(x^2) erfc(x) = P(t) on [-1, 1], within 2.7e-17. */
INLINE f64v erfc_polynomial_f64v(f64v x) {
    f64v square = x * x, sum = muladd_f64v(x, 4.01653650891273e-10, 8.216034089774744e-10);
    sum = muladd_f64v(sum, square, muladd_f64v(x, -5.537401929332236e-09, -8.717975313256067e-09));
    sum = muladd_f64v(sum, square, muladd_f64v(x, 4.8990860649912234e-08, 4.184882594750106e-08));
    sum = muladd_f64v(sum, square, muladd_f64v(x, -3.8602366566112623e-07, 7.802003579954775e-08));
    sum = muladd_f64v(sum, square, muladd_f64v(x, 2.7507191404546684e-06, -4.876415067500005e-06));
    sum = muladd_f64v(sum, square, muladd_f64v(x, -1.2674448913066062e-05, 6.96725291330305e-05));
    sum = muladd_f64v(sum, square, muladd_f64v(x, -7.988286443063333e-05, -0.0003843272777100382));
    sum = muladd_f64v(sum, square, muladd_f64v(x, 0.00231620335190584, -0.007083801086410955));
    sum = muladd_f64v(sum, square, muladd_f64v(x, 0.015372771252167324, -0.02534041878024675));
    sum = muladd_f64v(sum, square, muladd_f64v(x, 0.031089463589888854, -0.023278738668222988));
    sum = muladd_f64v(sum, square, muladd_f64v(x, -0.00701592704700341, 0.062369745780871906));
    sum = muladd_f64v(sum, square, muladd_f64v(x, -0.13457757061032394, 0.6507474237190416));
    return sum;
}

/* gammaln(2 + t) / t = P(t) on [-0.5, 0.5], within 2.1e-08. */
INLINE f32v gammaln_polynomial_f32v(f32v x) {
    f32v square = x * x, sum = muladd_f32v(x, 0.000605514141f, -0.00131162009f);
    sum = muladd_f32v(sum, square, muladd_f32v(x, 0.00286343913f, -0.00736677532f));
    sum = muladd_f32v(sum, square, muladd_f32v(x, 0.0205835545f, -0.0673532326f));
    sum = muladd_f32v(sum, square, muladd_f32v(x, 0.322466958f, 0.422784342f));
    return sum;
}

/* gammaln(2 + t) / t = P(t) on [-0.5, 0.5], within 1.1e-17. */
INLINE f64v gammaln_polynomial_f64v(f64v x) {
    f64v square = x * x, sum = muladd_f64v(x, 2.977057606687926e-07, -5.806111210721003e-07);
    sum = muladd_f64v(sum, square, muladd_f64v(x, 8.999019159875368e-07, -1.974827436848668e-06));
    sum = muladd_f64v(sum, square, muladd_f64v(x, 4.39352071901427e-06, -9.456078548106417e-06));
    sum = muladd_f64v(sum, square, muladd_f64v(x, 2.0503544026776637e-05, -4.492377198787343e-05));
    sum = muladd_f64v(sum, square, muladd_f64v(x, 9.945794417321256e-05, -0.00022315497225635503));
    sum = muladd_f64v(sum, square, muladd_f64v(x, 0.0005096694951140662, -0.00119275390132965));
    sum = muladd_f64v(sum, square, muladd_f64v(x, 0.0028905103318416286, -0.007385551028925192));
    sum = muladd_f64v(sum, square, muladd_f64v(x, 0.02058080842776596, -0.06735230105319576));
    sum = muladd_f64v(sum, square, muladd_f64v(x, 0.3224670334241133, 0.42278433509846713));
    return sum;
}
