//! The estimators. The expected numbers are those of scikit-learn 1.9 on the same data.

use super::*;
use tile_array::{Array, concat};
use tile_frame::estimators::*;

fn data(dev: &Device) -> (Array<f64>, Array<f64>) {
    let cell = |i: f64, j: usize| {
        (i * (j + 1) as f64 * 1.7 + j as f64).sin() * [1.0, 10.0, 0.5][j]
            + [0.0, 100.0, 0.0][j]
            + (i * 0.3).cos()
    };
    let x = Vec::from_iter((0..180).map(|at| cell((at / 3) as f64, at % 3)));
    let y = x
        .chunks(3)
        .zip(0..)
        .map(|(x, i)| 2.0 * x[0] - 0.3 * x[1] + 4.0 * x[2] + (f64::from(i) * 2.3).cos() + 5.0);
    (Array::from_slice(dev, &x, &[60, 3]), Array::vector(dev, &Vec::from_iter(y)))
}

#[track_caller]
fn assert_close(got: &[f64], want: &[f64], tolerance: f64) {
    let is_close =
        got.len() == want.len() && got.iter().zip(want).all(|(a, b)| (a - b).abs() <= tolerance);
    assert!(is_close, "got {got:?}, and not {want:?}");
}

#[test]
fn linear_models() -> Result<()> {
    for dev in devices() {
        let (x, y) = data(&dev);
        let (plain, ridge) = (LinearRegression.fit(&x, &y)?, Ridge { alpha: 3.0 }.fit(&x, &y)?);
        assert_close(&plain.coef.to_vec()?, &[1.962247689, -0.299773633, 4.03200175], 1e-8);
        assert_close(&ridge.coef.to_vec()?, &[2.035203582, -0.29586989, 3.682643737], 1e-8);
        assert_close(
            &[plain.intercept, ridge.intercept, plain.score(&x, &y)?],
            &[4.976044025, 4.579023803, 0.979990517],
            1e-8,
        );
    }
    // A column that repeats, one that is constant, and units far apart.
    let (x, y) = data(&cpu());
    let odd = concat(
        &[
            &x * Array::vector(&cpu(), &[1e9, 1.0, 1e-9]),
            x.slice(1, 1..2),
            Array::full(&cpu(), &[60, 1], 0.1),
        ],
        1,
    );
    let model = LinearRegression.fit(&odd, &y)?;
    assert_close(&[model.score(&odd, &y)?], &[0.979990517], 1e-8);
    assert_close(&model.coef.to_vec()?[3..], &[-0.299773633 / 2.0, 0.0], 1e-8);
    Ok(())
}

#[test]
fn logistic_regression_of_two_and_three_classes() -> Result<()> {
    for dev in devices().into_iter().filter(|it| !it.is_sim()) {
        let (x, y) = data(&dev);
        let above = |limit| y.greater(limit).cast::<i64>();
        let (two, three) = (above(-25) * 7 - 2, above(-27) + above(-23));
        let model = LogisticRegression::default().fit(&x, &two)?;
        assert_close(&model.coef.to_vec()?, &[1.10805148, -0.19575952, 2.643964297], 1e-4);
        assert_close(
            &[model.intercept.item()?, model.score(&x, &two)?],
            &[19.348424778, 56.0 / 60.0],
            1e-3,
        );
        let model = LogisticRegression::default().fit(&x, &three)?;
        assert_close(&model.coef.to_vec()?[3..6], &[-0.077215754, 0.028658437, 0.123345469], 1e-4);
        assert_close(
            &model.intercept.to_vec()?,
            &[-19.772006412, -2.308354875, 22.080361287],
            1e-3,
        );
        assert_close(&model.predict_proba(&x)?.sum_axis(1).to_vec()?, &[1.0; 60], 1e-12);
        says(
            LogisticRegression { max_iter: 1, ..Default::default() }.fit(&x, &two),
            &["`max_iter`"],
        );
    }
    Ok(())
}

#[test]
fn scaling_and_principal_components() -> Result<()> {
    for dev in devices() {
        let (x, _) = data(&dev);
        let model = Pca { n_components: 2 }.fit(&x)?;
        let directions =
            [0.011004843, 0.999857104, 0.012832164, 0.816374247, -0.0163943, 0.577290495];
        assert_close(&model.components.to_vec()?, &directions, 1e-8);
        assert_close(
            &[model.explained_variance[0], model.explained_variance_ratio[1]],
            &[51.563348263, 0.025489974],
            1e-8,
        );
        assert_close(&model.transform(&x)?.to_vec()?[..2], &[9.366131922, 1.551285579], 1e-8);
        let whole = Pca { n_components: 3 }.fit(&x)?;
        assert_close(
            &whole.inverse_transform(&whole.transform(&x)?)?.to_vec()?,
            &x.to_vec()?,
            1e-10,
        );

        let x = Array::from_slice(&dev, &[1.0f32, 0.1, 5.0, 0.1], &[2, 2]);
        let scaling = StandardScaler.fit(&x)?;
        assert_eq!(scaling.transform(&x)?.to_vec()?, [-1.0, 0.0, 1.0, 0.0]);
        assert_eq!(scaling.inverse_transform(&scaling.transform(&x)?)?.to_vec()?, x.to_vec()?);
    }
    Ok(())
}

#[test]
fn k_means_from_the_same_start() -> Result<()> {
    for dev in devices() {
        let (x, settings) =
            (data(&dev).0.cast::<f32>(), KMeans { n_clusters: 4, ..KMeans::default() });
        // Columns of zeros change nothing, and make the kernel loop over them.
        for x in [x.clone(), x.pad(&[(0, 0), (70, 0)])] {
            let model = settings.fit_from(&x, &x.slice(0, ..4))?;
            assert_eq!(
                (model.n_iter, &model.labels.to_vec()?[..10]),
                (6, &[2, 3, 2, 3, 2, 3, 0, 1, 1, 1][..])
            );
            assert_close(&[model.inertia], &[233.47563], 1e-3);
            assert_close(
                &model.cluster_centers.slice(1, -3..).to_vec()?[..3],
                &[-0.0806046, 105.1116329, 0.0927995],
                1e-4,
            );
            assert_eq!(model.predict(&x)?.to_vec()?, model.labels.to_vec()?);
            assert_eq!(model.transform(&x)?.argmin_axis(1).to_vec()?, model.labels.to_vec()?);
        }
        // The last cluster starts empty.
        let model = settings
            .fit_from(&x, &concat(&[x.slice(0, ..3), Array::full(&dev, &[1, 3], 500)], 0))?;
        assert_close(&[model.inertia, model.n_iter as f64], &[232.41543, 5.0], 1e-3);
    }
    Ok(())
}

#[test]
fn k_means_plus_plus_finds_far_blobs() -> Result<()> {
    for dev in devices().into_iter().filter(|it| !it.is_sim()) {
        let blobs = Array::<f64>::arange(&dev, 200).expand_dims(1).pow(3).sqrt() * 0.0025;
        let x = blobs.floor() * 1000 + Array::uniform(&dev, 1, &[200, 2]);
        for seed in 0..3 {
            assert!(KMeans { n_clusters: 8, seed, ..KMeans::default() }.fit(&x)?.inertia < 200.0);
        }
        let same = KMeans { n_clusters: 3, ..KMeans::default() }
            .fit(&Array::<f32>::ones(&dev, &[5, 2]))?;
        assert_eq!((same.inertia, same.cluster_centers.to_vec()?), (0.0, vec![1.0; 6]));
    }
    Ok(())
}

#[test]
fn neighbours_are_those_of_a_sort() -> Result<()> {
    // Whole numbers give many ties.
    let mut rng = fastrand::Rng::with_seed(0);
    let points = Vec::from_iter((0..600).map(|_| f32::from(rng.u8(..9))));
    for dev in devices() {
        let x = Array::from_slice(&dev, &points, &[300, 2]);
        for count in if dev.is_sim() { vec![3] } else { vec![1, 5, 300] } {
            let (distances, rows) =
                NearestNeighbors { n_neighbors: count }.fit(&x)?.kneighbors(&x.slice(0, ..18))?;
            let mut want = Vec::new();
            for query in points.chunks(2).take(18) {
                let distance =
                    |it: &[f32]| ((it[0] - query[0]).powi(2) + (it[1] - query[1]).powi(2)).sqrt();
                let mut all = Vec::from_iter(points.chunks(2).map(distance).zip(0i64..));
                all.sort_by(|a, b| a.0.total_cmp(&b.0));
                want.extend(&all[..count]);
            }
            assert_eq!(Vec::from_iter(distances.to_vec()?.into_iter().zip(rows.to_vec()?)), want);
        }
    }
    let x = Array::from_slice(&cpu(), &[0.0, 1.0, 2.0, 10.0], &[4, 1]);
    let (model, ends) = (NearestNeighbors { n_neighbors: 3 }.fit(&x)?, x.slice_by(0, .., 3));
    assert_eq!(model.predict(&ends, &x.flatten())?.to_vec()?, [1.0, 13.0 / 3.0]);
    assert_eq!(model.classify(&ends, &Array::vector(&cpu(), &[9, 5, 9, 7]))?.to_vec()?, [9, 5]);
    Ok(())
}

#[test]
fn splits_and_scores() -> Result<()> {
    let y = Array::<i64>::arange(&cpu(), 10);
    let split = train_test_split(&(&y * 2).expand_dims(1), &y, 0.25, 1)?;
    assert_eq!(
        (split.x_test.shape(), split.x_train.to_vec()?),
        (&[3, 1][..], (&split.y_train * 2).to_vec()?)
    );
    let all = concat(&[split.y_test, split.y_train], 0);
    assert!(all.to_vec()? != y.to_vec()? && all.sort(0).to_vec()? == y.to_vec()?);

    let [truth, guess] =
        [[1, 1, 1, 0, 0], [1, 0, 0, 1, 0]].map(|it| Array::<i64>::vector(&cpu(), &it));
    let scores = [accuracy_score, precision_score, recall_score, f1_score]
        .map(|it| it(&truth, &guess).unwrap());
    assert_close(&scores, &[0.4, 0.5, 1.0 / 3.0, 0.4], 1e-12);
    let (truth, guess) = (truth.cast::<f32>() * 2, guess.cast::<f32>() * 2);
    let scores =
        [mean_squared_error, mean_absolute_error, r2_score].map(|it| it(&truth, &guess).unwrap());
    assert_close(&scores, &[2.4, 1.2, -1.5], 1e-12);
    Ok(())
}

#[test]
fn bad_data_is_refused() {
    let (x, y) = data(&cpu());
    says(LinearRegression.fit(&x.log(), &y), &["`x` holds NaN"]);
    says(LinearRegression.fit(&(&x * 1e200), &y), &["overflow"]);
    says(LinearRegression.fit(&x, &y.slice(0, 1..)), &["60 rows", "[59]"]);
    says(LinearRegression.fit(&x, &y).unwrap().predict(&x.t()), &["3 columns", "[3, 60]"]);
    says(StandardScaler.fit(&x.slice(0, ..0)), &["at least one row"]);
    says(LogisticRegression::default().fit(&x, &Array::zeros(&cpu(), &[60])), &["two classes"]);
    says(KMeans { n_clusters: 61, ..KMeans::default() }.fit(&x), &["60 rows cannot form 61"]);
    says(KMeans::default().fit(&(&x * 1e20).cast::<f32>()), &["overflow"]);
    says(Pca { n_components: 4 }.fit(&x), &["no 4 principal"]);
    says(NearestNeighbors { n_neighbors: 0 }.fit(&x), &["from 1 to 60"]);
    says(train_test_split(&x, &y, 1.0, 0), &["leaves none"]);
}
