//! `grad` and `vmap`, alone and in each other.

use super::*;
use tile_array::{eval, tree, value_and_grad, vmap};

struct Layer {
    weight: Doubles,
    counts: Array<i32>,
    name: String,
}
tree!(Layer { weight, counts, name });

#[test]
fn a_gradient_has_the_shape_of_its_argument() {
    let layer = |value: f64| Layer {
        weight: Array::vector(&cpu(), &[value, 1.0]),
        counts: Array::vector(&cpu(), &[2, 3]),
        name: "up".into(),
    };
    let loss = |layers: &Vec<Layer>| {
        (layers[0].weight.square()
            * layers[0].counts.cast::<f64>()
            * layers[1].weight.stop_gradient())
        .sum()
    };
    let (value, gradients) = value_and_grad(loss)(&vec![layer(3.0), layer(5.0)]);
    eval(&[&value, &gradients]).unwrap();
    assert_eq!((value.item().unwrap(), values(&gradients[0].weight)), (93.0, vec![60.0, 6.0]));
    assert_eq!(
        (values(&gradients[1].weight), values(&gradients[0].counts)),
        (vec![0.0; 2], vec![0.0; 2])
    );
    assert_eq!(gradients[1].name, "up");
}

#[test]
fn nested_gradients_do_not_confuse_their_variables() {
    let three = Doubles::full(&cpu(), &[], 3.0);
    assert_eq!(grad(grad(grad(|x: &Doubles| x.pow(4))))(&three).item().unwrap(), 72.0);
    assert_eq!(grad(|x: &Doubles| x * grad(|y: &Doubles| x + y)(x))(&three).item().unwrap(), 1.0);
    assert_eq!(grad(|x: &Doubles| x * &three)(&three).item().unwrap(), 3.0);
}

#[test]
fn a_function_may_look_at_its_values() {
    let f = |x: &Doubles| {
        let mut y = x.square().reshape(&[1]);
        while y.item().unwrap() < 100.0 {
            y = y.reshape(&[]) * x;
        }
        y
    };
    let three = Doubles::full(&cpu(), &[], 3.0);
    assert_eq!(
        (grad(f)(&three).item().unwrap(), grad(grad(f))(&three).item().unwrap()),
        (405.0, 540.0)
    );
}

#[test]
fn vmap_nests_with_itself_and_with_grad() {
    for dev in devices() {
        let (x, y) = (noise(&dev, &[3, 5], 1), noise(&dev, &[4, 5], 2));
        let pairs =
            |x: &Doubles| vmap(|a: &Doubles| vmap(|b: &Doubles| (a - b).square().sum())(&y))(x);
        assert_alike(&pairs(&x), &(x.expand_dims(1) - &y).square().sum_axis(2), 1e-12);
        check_gradient(|[x]| pairs(x), std::array::from_ref(&x));
        assert_alike(&vmap(grad(grad(Doubles::sin)))(&x.flatten()), &-x.flatten().sin(), 1e-12);
        assert!(vmap(|_: &Doubles| y.clone())(&x.slice(0, ..0)).to_vec().unwrap().is_empty());
    }
}

#[test]
fn vmap_loops_over_a_kernel_that_has_no_batch() {
    let (images, filters) = (noise(&cpu(), &[3, 1, 2, 4, 4], 1), noise(&cpu(), &[2, 2, 3, 3], 2));
    let each = |[x, w]: &[Doubles; 2]| vmap(|x: &Doubles| x.conv2d(w, [1, 1], [0, 0]))(x);
    let at = [images.clone(), filters.clone()];
    assert_alike(&each(&at).squeeze(1), &images.squeeze(1).conv2d(&filters, [1, 1], [0, 0]), 1e-12);
    check_gradient(each, &at);
}
