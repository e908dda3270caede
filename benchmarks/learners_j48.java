import java.io.BufferedReader;
import java.io.FileReader;
import java.io.PrintWriter;
import java.lang.management.ManagementFactory;
import java.nio.file.Files;
import java.nio.file.Path;
import weka.classifiers.trees.J48;
import weka.core.Instances;

/** Fits J48 to each job that learners_drivers.py has written into a folder. */
class J48Driver {
    public static void main(String[] arguments) throws Exception {
        var clock = ManagementFactory.getThreadMXBean();
        double budget = Double.parseDouble(arguments[1]);
        for (String line : Files.readAllLines(Path.of(arguments[0], "jobs"))) {
            String[] job = line.split("\t", -1);
            Instances train = read(job[0] + ".train");
            train.deleteAttributeAt(0);
            Instances test = read(job[0] + ".test");
            test.deleteAttributeAt(0);
            J48 model;
            double best = Double.POSITIVE_INFINITY, spent = 0;
            do {
                model = new J48();
                model.setOptions(weka.core.Utils.splitOptions(job[1]));
                long start = clock.getCurrentThreadCpuTime();
                model.buildClassifier(train);
                double seconds = (clock.getCurrentThreadCpuTime() - start) / 1e9;
                best = Math.min(best, seconds);
                spent += seconds;
            } while (spent < budget);
            try (PrintWriter out = new PrintWriter(job[0] + ".out")) {
                out.println(best + " " + model.measureNumLeaves());
                for (int row = 0; row < test.numInstances(); row++) {
                    for (double p : model.distributionForInstance(test.instance(row))) {
                        out.print(p + " ");
                    }
                    out.println();
                }
            }
        }
    }

    /** The first column holds the weights, and the last one the class. */
    static Instances read(String path) throws Exception {
        try (BufferedReader reader = new BufferedReader(new FileReader(path))) {
            Instances data = new Instances(reader);
            data.setClassIndex(data.numAttributes() - 1);
            for (int row = 0; row < data.numInstances(); row++) {
                data.instance(row).setWeight(data.instance(row).value(0));
            }
            return data;
        }
    }
}
